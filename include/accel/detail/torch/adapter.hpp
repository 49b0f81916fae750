/// @file
/// Joins a libtorch module to a DataParallel: in each step, and in checkpoints.
#pragma once

#include <accel/detail/step/module_adapter.hpp>
#include <accel/detail/torch/generators.hpp>
#include <accel/detail/torch/optimizers.hpp>
#include <accel/detail/torch/passes.hpp>
#include <accel/torch/collectives.hpp>
#include <accel/torch/sync_batch_norm.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

namespace accel::detail {

template <Backend B>
class TorchAdapter final : public TorchOptimizers {
 public:
  TorchAdapter(DataParallel<B>& ddp, ModuleTensors& tensors, bool sharded, bool scales_loss, bool accumulates)
      : TorchOptimizers(tensors, sharded && ddp.group().size() > 1 ? &ddp.shard() : nullptr, ddp.group().is_main()),
        ddp_(ddp),
        tensors_(tensors),
        norms_(norms_of(ddp.group())),
        passes_(ddp, tensors, *norms_, {scales_loss, accumulates}),
        generators_(ddp.group()) {
    join_norms();
  }
  TorchAdapter(const TorchAdapter&) = delete;
  TorchAdapter& operator=(const TorchAdapter&) = delete;
  ~TorchAdapter() { tensors_.hide_masters(); }  // An optimizer may have thrown.

  [[nodiscard]] TorchPasses<B>& passes() noexcept { return passes_; }
  [[nodiscard]] bool has_stepped() const noexcept { return steps_ > 0; }
  [[nodiscard]] bool has_norms() const noexcept { return !norms_->empty(); }

  void follow_module() override {
    if (tensors_.shows_masters()) return;
    follow(true);
    follow_optimizers();
  }

  void end_passes() override {
    follow(steps_ < 3);  // A habit of writing through data() shows by then.
    if (has_norms()) norms_->serve();
    passes_.end_passes();
  }

  void begin_own_update(const StepStatus& status) override {
    tensors_.show_masters();
    for (TorchGradient& gradient : passes_.gradients()) {
      const std::size_t p = gradient.entry().parameter;
      if (ddp_.is_frozen(p) || std::binary_search(status.unmarked.begin(), status.unmarked.end(), p)) {
        gradient.show_nothing();
      } else {
        owns(p) ? gradient.show_mean() : gradient.show_placeholder();
      }
    }
  }

  /// An optimizer passes over what has no gradient, so that is how it sees other ranks' tensors.
  void update(torch::optim::Optimizer& optimizer) {
    std::vector<TorchGradient*> others;
    for (TorchGradient& gradient : passes_.gradients()) {
      if (gradient.is_held()) others.push_back(&gradient), gradient.show_nothing();
    }
    optimizer.step();
    for (TorchGradient* gradient : others) gradient->show_placeholder();
  }

  /// One of accel's optimizers is in this step.
  void note_fused() noexcept { fused_ = true; }

  void end_step() override {
    tensors_.hide_masters();
    tensors_.note_update(std::exchange(fused_, false));
    passes_.end_step();
    follow_optimizers();
    ++steps_;
  }

  [[nodiscard]] bool has_gradients() const override { return passes_.holds_any(); }
  [[nodiscard]] std::string_view file_type_of(std::size_t buffer) const override {
    return tensors_.file_type_of(buffer);
  }

  void list(State& state) override {
    forget_earlier_optimizers();
    state.push_back(generators_.tensor());
  }

  void restored(std::uint64_t steps) override {
    tensors_.note_update(true);
    restore_optimizers();
    generators_.restored(steps);
  }

 private:
  void follow(bool look) {
    follow_stream(ddp_.group());
    tensors_.follow(look);
    for (TorchGradient& gradient : passes_.gradients()) gradient.hook();
  }

  /// A group's modules share one, because a pass for one module's step may run another's layers.
  static std::shared_ptr<NormExchange> norms_of(ProcessGroup<B>& group) {
    std::weak_ptr<NormExchange>& known = group.executor().norms();
    std::shared_ptr<NormExchange> shared = known.lock();
    const auto sum = [&group](const torch::Tensor& row) { accel::all_reduce(group, row); };
    if (!shared) known = shared = std::make_shared<NormExchange>(device_of(group), sum);
    // With a count of its own, so that this module's layers are plain ones again once this has gone.
    return {shared.get(), [shared](NormExchange* /*same*/) mutable { shared.reset(); }};
  }

  void join_norms() {
    torch::nn::Module* const root = tensors_.module().nn();
    if (root == nullptr) return;
    const auto join = [this](torch::nn::Module& module) {
      if (auto* const norm = module.as<SyncBatchNormImpl>()) norm->join(norms_);
    };
    join(*root);
    for (const auto& module : root->modules(false)) join(*module);
  }

  DataParallel<B>& ddp_;
  ModuleTensors& tensors_;
  std::shared_ptr<NormExchange> norms_;
  TorchPasses<B> passes_;
  TorchGenerators<B> generators_;
  std::uint64_t steps_ = 0;
  bool fused_ = false;
};

}  // namespace accel::detail
