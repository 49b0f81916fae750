/// @file
/// DistributedDataParallel for a libtorch module. The program keeps its `zero_grad()` and `loss.backward()`, and calls
/// `ddp.step(optimizer)` in place of `optimizer.step()`.
#pragma once

#include <accel/detail/torch/adapter.hpp>
#include <accel/train/data_parallel.hpp>

#include <concepts>
#include <cstddef>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

namespace accel {

/// The options of a TorchParallel. They must be the same on all ranks.
struct TorchOptions {
  /// For fp16, use LossScaler::dynamic, and call TorchParallel::backward to apply the scale.
  LossScaler scaler = LossScaler::off();
  std::optional<double> clip_norm = {};  ///< Scale the mean gradient down if its L2 norm is above this.
  BucketOptions buckets = {};            ///< How gradients are sent. They are always stored as floats.
  /// Let each rank update only some of the tensors, and hold only their optimizer state, as in ZeRO stage 1.
  bool sharded = false;
  /// The steps between checks that all ranks have the same weights, or 0 for no checks.
  std::size_t check_replicas_every = 1000;
  /// Set this if a later step may have several backward passes although the first two steps had one each. Otherwise
  /// accel takes those two as the pattern.
  bool accumulates = false;
};

/// The options of TorchParallel::backward.
struct TorchPassOptions {
  std::optional<bool> last = {};  ///< Whether this is the step's last pass, during which the gradients can be sent.
};

namespace detail {

/// A base class, so that the memory outlives the DataParallel that works on it.
struct HasModuleTensors {
  ModuleTensors module_tensors;
};

template <class T>
concept TorchOptimizer = std::derived_from<std::remove_cvref_t<T>, torch::optim::Optimizer>;

/// LBFGS has an overload of its own.
template <class T, class B>
concept UpdatesModule =
    AnyOptimizer<T, B> || (TorchOptimizer<T> && !std::derived_from<std::remove_cvref_t<T>, torch::optim::LBFGS>);

}  // namespace detail

/// DistributedDataParallel (DDP) for a libtorch module. Keep your `zero_grad()` and `loss.backward()`, and call
/// `ddp.step(optimizer)` in place of `optimizer.step()`.
///
/// It is a DataParallel whose parameters are those of `module.parameters()`, in that order. A parameter that no rank
/// has used in a step is left alone, as in PyTorch. On a GPU, the group computes on libtorch's current stream from now
/// on.
template <Backend B>
class TorchParallel : private detail::HasModuleTensors, public DataParallel<B> {
  using Base = DataParallel<B>;
  using Where = detail::Where;

 public:
  /// Gives every rank rank 0's weights and buffers. This is a collective call. `module` is a `torch::nn` or TorchScript
  /// module on `torch_device(group)`. It must outlive the TorchParallel, and is a plain module again afterwards.
  TorchParallel(ProcessGroup<B>& group, detail::AnyTorchModule module, const TorchOptions& options = {},
                Where where = Where::current())
      : HasModuleTensors{{std::move(module), detail::device_of(group)}},
        Base((detail::follow_stream(group), group), module_tensors.parameters(), base_options(options, module_tensors),
             where),
        adapter_(*this, module_tensors, options.sharded, options.scaler.state().dynamic || options.scaler.scale() != 1,
                 options.accumulates) {
    this->set_adapter(adapter_);
    module_tensors.note_update(true);
  }

  /// Runs `loss.backward()` with the loss scale applied, and reports the loss for `status()`.
  void backward(const torch::Tensor& loss, const TorchPassOptions& options = {}) {
    adapter_.passes().backward(loss, {}, false, options.last);
  }

  /// The same for a loss that is the mean over `count` samples or tokens. The step's gradient is then the mean over
  /// all of its samples or tokens, however they were divided among ranks and passes.
  template <class Number>
    requires std::is_arithmetic_v<Number>
  void backward(const torch::Tensor& loss, Number count, const TorchPassOptions& options = {}) {
    const auto items = static_cast<double>(count);
    detail::require(detail::is_finite(items) && items >= 0, this->group().who(), ": a pass counted ", items,
                    ". Give the number of tokens or samples.");
    // A mean over nothing is NaN, but other ranks may be waiting for this pass in a batch norm.
    if (items > 0 || adapter_.has_norms())
      adapter_.passes().backward(loss, torch::full({}, items, torch::kDouble), false, options.last);
  }

  /// The same for a count that is a tensor, which the host need not wait for.
  template <std::same_as<torch::Tensor> Count>
  void backward(const torch::Tensor& loss, const Count& count, const TorchPassOptions& options = {}) {
    detail::require(count.defined(), this->group().who(), ": backward() was given an undefined count.");
    adapter_.passes().backward(loss, count, true, options.last);
  }

  /// The same for the mean over one of a sampler's batches, which knows its size and whether it is the last.
  template <detail::BatchLike Batch>
  void backward(const torch::Tensor& loss, const Batch& batch) {
    backward(loss, batch.size(), {.last = batch.is_last()});
  }

  /// Like DataParallel::step, and it also takes libtorch's optimizers. While one of those or your own function runs,
  /// each parameter's `grad()` is the clipped mean, and 16-bit parameters are floats. Afterwards the gradients are
  /// undefined.
  template <detail::UpdatesModule<B> First, detail::UpdatesModule<B>... More>
  void step(First&& first, More&&... more) {
    Base::step(as_update(first), as_update(more)...);
    require_not_a_second_step();
  }

  /// Like DataParallel::apply, and it also takes libtorch's optimizers.
  template <detail::UpdatesModule<B> First, detail::UpdatesModule<B>... More>
  void apply(First&& first, More&&... more) {
    detail::follow_stream(this->group());
    Base::apply(as_update(first), as_update(more)...);
    require_not_a_second_step();
  }

  /// Runs `optimizer.step(closure)` with the loss and the gradients of all ranks. Each call of `closure` counts as one
  /// step of this model.
  template <std::invocable Closure>
  torch::Tensor step(torch::optim::LBFGS& optimizer, Closure&& closure) {
    (void)adapter_.enrol(optimizer);
    for (const auto& entry : module_tensors.entries()) {
      detail::require(!entry.master.defined() && !adapter_.is_sharded(), "LBFGS needs whole float weights, and ",
                      detail::quote(entry.name), " is sharded or has 16 bits.");
    }
    torch::Tensor loss = optimizer.step([&] {
      optimizer.zero_grad();
      adapter_.passes().report(closure());
      std::vector<std::pair<torch::Tensor, torch::Tensor>> gradients;
      Base::step([&] {
        for (const torch::Tensor& tensor : optimizer.param_groups()[0].params()) {
          if (tensor.grad().defined())
            gradients.emplace_back(tensor, tensor.grad().clone(torch::MemoryFormat::Contiguous));
        }
      });
      for (const auto& [tensor, gradient] : gradients) tensor.mutable_grad() = gradient;
      return torch::full({}, this->status().loss, torch::kDouble);
    });
    optimizer.zero_grad();
    return loss;
  }

 private:
  static DataParallelOptions base_options(const TorchOptions& options, const detail::ModuleTensors& tensors) {
    detail::require(options.buckets.gradient_type == DataType::f32, "TorchParallel sums gradients as floats. ",
                    "To send them in 16 bits, set the buckets' wire_type in place of gradient_type.");
    return {.scaler = options.scaler,
            .clip_norm = options.clip_norm,
            .buckets = options.buckets,
            .buffers = tensors.buffers(),
            .sharded = options.sharded,
            .check_replicas_every = options.check_replicas_every,
            .skip_unused = true,
            .whole_tensors = true};
  }

  template <class T>
  decltype(auto) as_update(T& any) {
    if constexpr (detail::TorchOptimizer<T>) {
      has_new_optimizer_ = (adapter_.enrol(any) && adapter_.has_stepped()) || has_new_optimizer_;
      return [this, &any] { adapter_.update(any); };
    } else {
      if constexpr (detail::AreOptimizers<B, T>) adapter_.note_fused();
      return any;
    }
  }

  /// `step(a); step(b);` would never train b's parameters.
  void require_not_a_second_step() {
    if (!std::exchange(has_new_optimizer_, false)) return;
    detail::require(this->status().verdict != Verdict::empty, this->group().who(),
                    ": an optimizer's first step had no backward pass, as the step before has used up the gradients. ",
                    "Give all optimizers to one call: ddp.step(first, second).");
  }

  detail::TorchAdapter<B> adapter_;
  bool has_new_optimizer_ = false;
};

}  // namespace accel
