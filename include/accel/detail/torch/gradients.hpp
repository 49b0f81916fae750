/// @file
/// Takes a module's gradients from autograd into accel's buckets, which are always floats.
///
/// Between a backward pass and the update, a bucket holds this rank's sum, or all ranks', or is on its way. So
/// `grad()` is then a placeholder, and using it is an error that says why. `zero_grad()` removes the placeholder, which
/// is how accel learns to drop the sum.
#pragma once

#include <accel/detail/torch/module_tensors.hpp>

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>
#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

namespace accel::detail {

class TorchGradient {
 public:
  using Listener = std::function<void(TorchGradient&, const torch::Tensor&)>;

  /// `positions` are those of all its names. `listener` gets each gradient that autograd has for it, in place of
  /// `grad()`.
  TorchGradient(const ModuleTensors::Entry& entry, std::vector<std::size_t> positions, float* bucket, Listener listener)
      : entry_(entry),
        positions_(std::move(positions)),
        sum_(torch::from_blob(bucket, entry.memory.sizes(), entry.memory.strides(), entry.stored().options())),
        placeholder_(torch::from_blob(bucket, sum_.sizes(), sum_.strides(), entry.memory.options())),
        listener_(std::move(listener)) {
    placeholder_.storage().unsafeGetStorageImpl()->release_data_and_set_meta_custom_data_ptr_error_msg_(
        cat("the gradient of ", quote(entry.name), " is the mean over the ranks only within TorchParallel::step, ",
            "and when sharded only on its owner. Give step() the optimizer, and any function that reads or changes ",
            "gradients. To clip them, set TorchOptions::clip_norm. To drop them, call zero_grad() without `false`."));
    hook();
    grad().reset();
  }
  TorchGradient(const TorchGradient&) = delete;
  TorchGradient& operator=(const TorchGradient&) = delete;
  ~TorchGradient() {
    unhook();
    grad().reset();
  }

  [[nodiscard]] const ModuleTensors::Entry& entry() const noexcept { return entry_; }
  [[nodiscard]] const std::vector<std::size_t>& positions() const noexcept { return positions_; }

  /// Whether the bucket has a sum of this step that the program has not dropped.
  [[nodiscard]] bool is_held() const { return grad().is_same(placeholder_); }

  /// Whether it has been marked ready, after which accel may be sending it.
  [[nodiscard]] bool is_marked() const noexcept { return marked_; }
  void note_marked() noexcept { marked_ = true; }

  void add(const torch::Tensor& gradient) {
    const torch::NoGradGuard no_grad;
    if (!is_held() && !grad().defined() && gradient.layout() == torch::kStrided) return hold(gradient);
    catch_up();
    sum_.add_(gradient.layout() == torch::kStrided ? gradient : gradient.to_dense());
    grad() = placeholder_;
    written_ = true;
  }

  /// Makes the bucket what `grad()` says: zero if the program has dropped it or no pass gave one, or what was assigned.
  void catch_up() {
    if (is_held() || (!written_ && !grad().defined())) return;
    require(!marked_, "the gradient of ", quote(entry_.name),
            " was dropped or replaced after the step's last backward ",
            "pass, and may have been sent. To skip a step, call request_skip(). To change a gradient, do so in a ",
            "function that you give to step().");
    const torch::NoGradGuard no_grad;
    if (grad().defined()) return hold(grad().to_dense());
    sum_.zero_();
    written_ = false;
  }

  /// Whether the program has set `grad()` itself.
  [[nodiscard]] bool is_assigned() const { return grad().defined() && !is_held(); }

  /// These three say what the program's optimizers and functions see.
  void show_mean() { grad() = sum_; }
  void show_placeholder() { grad() = placeholder_; }
  void show_nothing() { grad().reset(); }

  void end_step() {
    grad().reset();
    marked_ = false;
    written_ = true;
  }

  /// Autograd gives a tensor a new node when `to()` changes its type or device, even if only for a while.
  void hook() {
    if (!entry_.tensor.requires_grad() ||
        (node_ && node_ == torch::autograd::impl::try_get_grad_accumulator(entry_.tensor)))
      return;
    unhook();
    node_ = torch::autograd::impl::grad_accumulator(entry_.tensor);
    const auto is_accels = [](const auto& one) { return dynamic_cast<const Hook*>(one.get()) != nullptr; };
    require(std::none_of(node_->pre_hooks().begin(), node_->pre_hooks().end(), is_accels), quote(entry_.name),
            " is in another TorchParallel already. Destroy that first, or wrap one module that holds both.");
    node_->add_pre_hook(std::make_unique<Hook>(*this));
  }

 private:
  /// It is on the node that would add into `grad()`, so `torch::autograd::grad` passes it by.
  struct Hook : torch::autograd::FunctionPreHook {
    TorchGradient& owner;

    explicit Hook(TorchGradient& gradient) : owner(gradient) {}

    torch::autograd::variable_list operator()(const torch::autograd::variable_list& gradients) override {
      if (gradients[0].defined() && owner.entry_.tensor.requires_grad()) owner.listener_(owner, gradients[0]);
      return {torch::Tensor()};
    }
  };

  [[nodiscard]] torch::Tensor& grad() const { return entry_.tensor.mutable_grad(); }

  void hold(const torch::Tensor& gradient) {
    sum_.copy_(gradient);
    grad() = placeholder_;
    written_ = true;
  }

  void unhook() noexcept {
    if (!node_) return;
    std::erase_if(node_->pre_hooks(), [this](const auto& one) {
      const auto* const ours = dynamic_cast<const Hook*>(one.get());
      return ours != nullptr && &ours->owner == this;
    });
  }

  const ModuleTensors::Entry& entry_;
  std::vector<std::size_t> positions_;
  torch::Tensor sum_;
  torch::Tensor placeholder_;
  Listener listener_;
  decltype(torch::autograd::impl::grad_accumulator(std::declval<torch::Tensor>())) node_;  // The tensor's link is weak.
  bool written_ = false;  // The bucket may not be zero.
  bool marked_ = false;
};

}  // namespace accel::detail
