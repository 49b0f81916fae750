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
#include <vector>

namespace accel::detail {

template <Backend B>
class TorchAdapter final : public TorchOptimizers {
 public:
  TorchAdapter(DataParallel<B>& ddp, ModuleTensors& tensors, bool sharded, bool scales_loss, bool accumulates)
      : TorchOptimizers(tensors, sharded && ddp.group().size() > 1 ? &ddp.shard() : nullptr, ddp.group().is_main()),
        ddp_(ddp),
        tensors_(tensors),
        norms_(join_norms()),
        passes_(ddp, tensors, {scales_loss, accumulates, has_norms()}),
        generators_(ddp.group()) {}
  TorchAdapter(const TorchAdapter&) = delete;
  TorchAdapter& operator=(const TorchAdapter&) = delete;
  ~TorchAdapter() { tensors_.hide_masters(); }  // An optimizer may have thrown.

  [[nodiscard]] TorchPasses<B>& passes() noexcept { return passes_; }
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
      gradient.show(owns(p) && !ddp_.is_frozen(p) &&
                    !std::binary_search(status.unmarked.begin(), status.unmarked.end(), p));
    }
  }

  void end_step() override {
    tensors_.hide_masters();
    tensors_.note_update();
    passes_.end_step();
    ++steps_;
  }

  void list(State& state) override { state.push_back(generators_.tensor()); }

  void restored(std::uint64_t steps) override {
    tensors_.note_update();
    restore_optimizers();
    generators_.restored(steps);
  }

 private:
  void follow(bool look) {
    follow_stream(ddp_.group());
    tensors_.follow(look);
    for (TorchGradient& gradient : passes_.gradients()) gradient.hook();
  }

  std::shared_ptr<NormExchange> join_norms() {
    auto exchange = std::make_shared<NormExchange>(
        device_of(ddp_.group()), [&group = ddp_.group()](const torch::Tensor& row) { accel::all_reduce(group, row); });
    torch::nn::Module* const root = tensors_.module().nn();
    if (root == nullptr) return exchange;
    const auto join = [&](torch::nn::Module& module) {
      if (auto* const norm = module.as<SyncBatchNormImpl>()) norm->join(exchange);
    };
    join(*root);
    for (const auto& module : root->modules(false)) join(*module);
    return exchange;
  }

  DataParallel<B>& ddp_;
  ModuleTensors& tensors_;
  std::shared_ptr<NormExchange> norms_;
  TorchPasses<B> passes_;
  TorchGenerators<B> generators_;
  std::uint64_t steps_ = 0;
};

}  // namespace accel::detail
