/// @file
/// A data-parallel training step.
///
/// Scale, verdict, norm and update count stay on the device. With one of accel's optimizers a step reads each reduced
/// gradient twice, allocates nothing, and waits for nothing newer than two steps.
#pragma once

#include <accel/detail/step/module_adapter.hpp>
#include <accel/detail/step/state.hpp>
#include <accel/device/buffer.hpp>
#include <accel/train/buckets.hpp>
#include <accel/train/loss_scaler.hpp>
#include <accel/train/pass.hpp>
#include <accel/train/status.hpp>
#include <accel/train/unit.hpp>

#include <array>
#include <atomic>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <type_traits>
#include <vector>

namespace accel {

/// The options of a DataParallel. They must be the same on all ranks.
struct DataParallelOptions {
  LossScaler scaler = LossScaler::off();  ///< How the loss is scaled. For fp16, use LossScaler::dynamic.
  std::optional<double> clip_norm = {};   ///< Scale the mean gradient down if its L2 norm is above this.
  LossKind loss = LossKind::sum;          ///< Whether a pass's loss is a sum or a mean over what it counts.
  BucketOptions buckets = {};             ///< How gradients are stored and sent.
  std::vector<Tensor> buffers = {};       ///< State that is not trained, such as batch-norm statistics.
  bool sharded = false;                   ///< A short way to set `sharding` to at least Sharding::optimizer.
  /// Add gradients exactly, so that the weights have the same bits on any rank count and with any buckets. The passes
  /// must then be the same on any rank count too: set SamplerOptions::fixed_micro_batches.
  bool reproducible = false;
  /// The steps between checks that all ranks have the same weights, or 0 for no checks.
  std::size_t check_replicas_every = 1000;
  /// Leave a parameter alone in a step in which no rank called `ready` for it. It keeps its value, its optimizer state
  /// and its own count of steps. Otherwise its gradient counts as zero.
  bool skip_unused = false;
  Sharding sharding = Sharding::none;  ///< What the ranks divide among them to save memory, as ZeRO and FSDP do.
  /// The model's layers or blocks, in forward order, for sharding gradients and weights. See DataParallel::use.
  std::vector<Unit> units = {};
  /// Give each rank whole tensors to update, for an optimizer of yours that needs them, such as Muon.
  bool whole_tensors = false;
};

template <Backend B>
class Optimizer;

namespace detail {

template <Backend B>
class DriftCheck;
template <Backend B>
class Models;
template <Backend B>
class Participation;
template <Backend B>
class StatusFeed;
template <Backend B>
class StatusLog;
template <Backend B>
class WeightLoader;
template <Backend B>
class WeightSync;

template <class T>
concept BatchLike = requires(const T& batch) {
  { batch.is_last() } -> std::convertible_to<bool>;
  { batch.size() } -> std::convertible_to<std::size_t>;
};

template <class B, class... T>
concept AreOptimizers = (std::is_convertible_v<T&, Optimizer<B>&> && ...);

template <class T, class B>
concept AnyOptimizer = std::invocable<T&> || AreOptimizers<B, T>;

}  // namespace detail

/// Trains one model on all ranks, as PyTorch's DistributedDataParallel (DDP) does. In each step, call `backward_pass`
/// for each of this rank's batches, and then `step`.
///
/// A step adds up the gradients of all ranks and passes, and divides once by the number of samples or tokens in all of
/// them, so that each has the same weight. It then removes the loss scale, checks that the gradients are finite, clips
/// them, and updates the weights.
template <Backend B>
class DataParallel {
  using Device = typename B::Device;
  using Where = detail::Where;
  using Optimizers = std::span<Optimizer<B>* const>;  // Null for a function.

 public:
  /// Checks that all ranks describe the same model, and gives them rank 0's weights and buffers. This is a collective
  /// call. `group` and the model's memory must outlive the DataParallel.
  DataParallel(ProcessGroup<B>& group, std::vector<Parameter> parameters, const DataParallelOptions& options = {},
               Where where = Where::current());
  DataParallel(const DataParallel&) = delete;
  DataParallel& operator=(const DataParallel&) = delete;
  ~DataParallel();

  /// The group that it trains on.
  [[nodiscard]] ProcessGroup<B>& group() const noexcept { return group_; }

  /// The model's parameters. Other calls name a parameter by its position in this list.
  [[nodiscard]] const std::vector<Parameter>& parameters() const noexcept;

  /// The parts of the weights that this rank updates. In a sharded run, a rank has the reduced gradients of these
  /// alone.
  [[nodiscard]] const Shard& shard() const noexcept;

  /// The weights of one slice of `shard()`, in device memory, for your own optimizer to update.
  template <Element T = float>
  [[nodiscard]] T* shard_weights(const Slice& slice) const {
    return static_cast<T*>(stored_weights(slice, data_type<T>));
  }

  /// The reduced gradient of one slice of `shard()`, in device memory, for your own optimizer to read.
  template <Element T = float>
  [[nodiscard]] T* shard_grad(const Slice& slice) const {
    return static_cast<T*>(reduced_gradient(slice, data_type<T>));
  }

  /// The parameter's gradient, in device memory. The address never changes. If the parameter is in a Unit, call this
  /// within the scope of BackwardPass::use.
  template <Element T = float>
  [[nodiscard]] T* grad(std::size_t parameter) const {
    return static_cast<T*>(gradient(parameter, data_type<T>));
  }

  /// The parameter's weights as the model reads them, in device memory. The address never changes. If the parameter is
  /// in a Unit, call this within the scope of `use`.
  template <Element T = float>
  [[nodiscard]] const T* weights(std::size_t parameter) const {
    return static_cast<const T*>(working_weights(parameter, data_type<T>));
  }

  /// Lets a forward pass read a unit's weights for as long as the result lives, and begins to fetch those of the next
  /// unit. Only one scope may be open at a time.
  ///
  /// Ranks need not use the same units. One that needs fewer sends the others its part of the weights from within its
  /// next collective call.
  UnitScope use(std::size_t unit, Where where = Where::current());

  /// Begins the backward pass over a DistributedSampler::Batch, which knows its size and whether it is the step's last.
  template <detail::BatchLike Batch>
  [[nodiscard]] BackwardPass<B> backward_pass(const Batch& batch) {
    bool fixed = true;
    if constexpr (requires { batch.is_fixed(); }) fixed = batch.is_fixed();
    return begin_pass(batch.is_last(), static_cast<double>(batch.size()), fixed);
  }

  /// Begins a backward pass over data from any other loader.
  [[nodiscard]] BackwardPass<B> backward_pass(const PassOptions& options = {}) {
    return begin_pass(options.last, 1, true);
  }

  /// Ends the step: reduces the gradients and updates the weights. It is `finish` and then `apply`, and takes the
  /// optimizers that `apply` does. Every rank calls it in every step, even one in which it made no pass.
  template <detail::AnyOptimizer<B> First, detail::AnyOptimizer<B>... More>
  void step(First&& first, More&&... more) {
    const std::array optimizers{as_optimizer(first), as_optimizer(more)...};
    if constexpr (detail::AreOptimizers<B, First, More...>) {
      fused_step(optimizers);
    } else {
      require_fit(optimizers);
      finish();
      apply(first, more...);
    }
  }

  /// Sends the gradients that have not been sent yet, and decides whether the step can be applied. You may then look at
  /// `status()`, and must call `apply` or `discard`.
  void finish();

  /// Updates the weights, unless the step is skipped, and clears the gradients. Each argument is one of accel's
  /// optimizers, or your own as a function with no arguments. No two may share a parameter.
  ///
  /// A function makes the host wait to learn whether the step is skipped. If it is not, the function runs before
  /// accel's optimizers, and sees the unscaled, clipped mean gradients. It must update the weights of `shard()` that
  /// are neither frozen nor another optimizer's, and put its device work on the group's stream.
  template <detail::AnyOptimizer<B> First, detail::AnyOptimizer<B>... More>
  void apply(First&& first, More&&... more) {
    const std::array optimizers{as_optimizer(first), as_optimizer(more)...};
    if constexpr (detail::AreOptimizers<B, First, More...>) {
      fused_apply(optimizers);
    } else {
      const bool updates = begin_own_update(optimizers);
      if (updates) (call_if_function(first), ..., call_if_function(more));
      end_own_update(optimizers, updates);
    }
  }

  /// Drops the step's gradients after `finish`, with no update. All ranks must do so together, which is checked. If
  /// only one rank knows that the step is bad, use `request_skip`.
  void discard(Where where = Where::current());

  /// The status of the latest finished step, or of the one `age` steps before it, up to 2. The reference is valid until
  /// the next `finish`. Asking for the latest makes the host wait for the device.
  [[nodiscard]] const StepStatus& status(std::size_t age = 0);

  /// The status of two steps ago, or null in the first two steps. It never waits, so use it to log from a GPU.
  [[nodiscard]] const StepStatus* settled_status();

  /// Has `listener` called with the status of every step, in order and on every rank. So that the host need not wait,
  /// the call for step 5 comes at the very end of step 7. A new listener replaces the old one, and an empty one ends
  /// the calls.
  void on_status(std::function<void(const StepStatus&)> listener);

  /// Waits for the statuses that the listener has not had yet, and gives them to it. Call it after the last step.
  void settle();

  /// Makes all ranks skip this step's update. Any one rank may call it, from any thread, before `finish`.
  void request_skip() noexcept { requests_ |= detail::skip_request; }

  /// Asks all ranks to stop: two steps later, `stopping()` becomes true on each. Any one rank may call it, from any
  /// thread.
  void request_stop() noexcept {
    program_stops_ = true;
    pass_on_stop();
  }

  /// Whether a request to stop has taken effect. It becomes true in the same step on all ranks.
  [[nodiscard]] bool stopping() const noexcept;

  /// Stops training the parameters at these positions, and any that are tied to them. Each keeps its value, its
  /// optimizer state and its own count of steps. Its gradient is ignored, and needs no `ready`. This is a collective
  /// call between steps, which waits for the device.
  void freeze(const std::vector<std::size_t>& parameters, Where where = Where::current());

  /// Trains these parameters again after `freeze`. This is a collective call between steps, which waits for the device.
  void unfreeze(const std::vector<std::size_t>& parameters, Where where = Where::current());

  /// Whether the parameter is frozen, by `freeze` or by Parameter::frozen.
  [[nodiscard]] bool is_frozen(std::size_t parameter) const;

  /// Gives every rank rank 0's buffers. This is a collective call. Make it before evaluating.
  void sync_buffers(Where where = Where::current());

  /// Gives every rank rank 0's weights, and refreshes their 16-bit copies. This is a collective call. Make it after you
  /// load new weights on rank 0. Sharded weights that accel holds come from the ranks that own them instead, which may
  /// have changed them through `shard_weights`.
  void sync_weights(Where where = Where::current());

  /// Checks that all ranks have the same weights, and otherwise throws a NumericError that names the rank and the
  /// tensor. This is a collective call.
  void check_replicas(Where where = Where::current());

  /// @cond
  /// For the rest of accel. Like everything that names `detail`, these are not public.
  [[nodiscard]] detail::StepEngine<B>& engine() const noexcept { return *engine_; }
  [[nodiscard]] const detail::WeightSync<B>& weight_sync() const noexcept { return *weights_; }
  [[nodiscard]] detail::StatusFeed<B>& feed() const noexcept { return *feed_; }
  [[nodiscard]] const detail::StepState* step_state() const noexcept { return state_.data(); }

  /// Null unless a framework owns the tensors. Files then hold tied ones under each of their names, as its own do.
  [[nodiscard]] detail::ModuleAdapter* adapter() const noexcept { return adapter_; }
  /// @endcond

 protected:
  void set_adapter(detail::ModuleAdapter& adapter) noexcept { adapter_ = &adapter; }

 private:
  friend Optimizer<B>;
  friend detail::Models<B>;
  friend detail::WeightLoader<B>;

  /// Like `request_stop`, for a stop that a resumed run must not repeat.
  void pass_on_stop() noexcept {
    requests_ |= detail::stop_request;
    asked_to_stop_ = true;
  }

  /// `sync_weights`, when accel itself has written them.
  void spread_weights(Where where);

  /// Applied so far. It waits for the device.
  [[nodiscard]] std::uint64_t updates();

  /// Weights, buffers, the counts of updates, what is frozen, and the loss scale.
  [[nodiscard]] detail::State state();

  /// A collective call, when the tensors of `state()` have been replaced by those after this many steps.
  void restored(std::uint64_t steps);

  template <class T>
  static Optimizer<B>* as_optimizer([[maybe_unused]] T& any) noexcept {
    Optimizer<B>* optimizer = nullptr;
    if constexpr (detail::AreOptimizers<B, T>) optimizer = &static_cast<Optimizer<B>&>(any);
    return optimizer;
  }

  template <class T>
  static void call_if_function([[maybe_unused]] T& any) {
    if constexpr (!detail::AreOptimizers<B, T>) any();
  }

  [[nodiscard]] void* gradient(std::size_t parameter, DataType type) const;
  [[nodiscard]] void* reduced_gradient(const Slice& slice, DataType type) const;
  [[nodiscard]] void* stored_weights(const Slice& slice, DataType type) const;
  [[nodiscard]] const void* working_weights(std::size_t parameter, DataType type) const;
  BackwardPass<B> begin_pass(bool last, double default_count, bool fixed);
  void require_can_finish() const;
  void require_scale_read() const;
  void require_fit(Optimizers optimizers) const;
  void fused_step(Optimizers optimizers);
  void fused_apply(Optimizers optimizers);
  [[nodiscard]] bool begin_own_update(Optimizers optimizers);
  void end_own_update(Optimizers optimizers, bool updated);
  void serve_other_models();
  void prepare(Optimizers optimizers);
  void update_weights(Optimizers optimizers);
  [[nodiscard]] detail::Marks marks() const noexcept;
  void end_update();

  ProcessGroup<B>& group_;
  double clip_norm_;  // 0 for none.
  std::size_t check_every_;
  bool skip_unused_;
  detail::ModuleAdapter* adapter_ = nullptr;
  std::unique_ptr<detail::StepEngine<B>> engine_;
  Buffer<detail::StepState, Device> state_;  // Before members that wait for the streams when they are destroyed.
  std::unique_ptr<detail::WeightSync<B>> weights_;
  std::unique_ptr<detail::DriftCheck<B>> drift_;
  std::unique_ptr<detail::Participation<B>> participation_;
  std::unique_ptr<detail::LossAccumulator<B>> losses_;
  std::unique_ptr<detail::StatusLog<B>> log_;
  std::unique_ptr<detail::StatusFeed<B>> feed_;
  std::unique_ptr<detail::UnitSchedule<B>> units_;  // Last, as it serves other ranks while it is destroyed.
  std::shared_ptr<const void> lifetime_ = std::make_shared<char>();
  std::atomic<unsigned> requests_ = 0;
  std::atomic<bool> asked_to_stop_ = false;
  std::atomic<bool> program_stops_ = false;
  std::uint64_t stops_at_ = 0;  // The steps that will have been made when this rank's request takes effect, or 0.
  std::uint64_t resumed_stops_at_ = 0;  // The same from a checkpoint, and so on all ranks.
};

}  // namespace accel

#ifndef ACCEL_COMPILED
#include <accel/detail/step/data_parallel-inl.hpp>
#endif
