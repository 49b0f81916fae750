/// @file
/// A data-parallel training step. It divides once by the global count, so the rank count and the accumulation do not
/// change the gradient, and it owns the order unscale, check, clip, update.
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

struct DataParallelOptions {
  LossScaler scaler = LossScaler::off();  ///< For fp16, LossScaler::dynamic().
  std::optional<double> clip_norm = {};   ///< The largest L2 norm of the mean gradient.
  LossKind loss = LossKind::sum;
  BucketOptions buckets = {};
  std::vector<Tensor> buffers = {};
  bool sharded = false;  ///< Makes `sharding` at least Sharding::optimizer.
  /// Sums passes exactly, so that the weights' bits depend on neither the rank count nor the buckets. It needs the
  /// same passes on any rank count, which is the sampler's `fixed_micro_batches`.
  bool reproducible = false;
  std::size_t check_replicas_every = 1000;  ///< Steps, or 0 for never.
  /// A parameter that no rank marked ready keeps its value, its optimizer state and its own count of steps.
  bool skip_unused = false;
  /// Each rank updates 1/N of the weights. The level says what it then holds only 1/N of.
  Sharding sharding = Sharding::none;
  std::vector<Unit> units = {};  ///< In forward order. See DataParallel::use.
  bool whole_tensors = false;    ///< A shard is made of whole tensors, for an optimizer of yours that needs them.
};

template <Backend B>
class Optimizer;

namespace detail {

template <Backend B>
class DriftCheck;
template <Backend B>
class Participation;
template <Backend B>
class StatusFeed;
template <Backend B>
class StatusLog;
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

template <Backend B>
class DataParallel {
  using Device = typename B::Device;
  using Where = detail::Where;
  using Optimizers = std::span<Optimizer<B>* const>;  // Null for a function.

 public:
  /// A collective call. It checks that all ranks describe the same model, and gives them rank 0's weights and buffers.
  /// `group` and the model's memory must outlive it.
  DataParallel(ProcessGroup<B>& group, std::vector<Parameter> parameters, const DataParallelOptions& options = {},
               Where where = Where::current());
  DataParallel(const DataParallel&) = delete;
  DataParallel& operator=(const DataParallel&) = delete;
  ~DataParallel();

  [[nodiscard]] ProcessGroup<B>& group() const noexcept { return group_; }
  [[nodiscard]] const std::vector<Parameter>& parameters() const noexcept;

  /// The weights that this rank updates. After `finish`, a sharded run has the gradients of these alone.
  [[nodiscard]] const Shard& shard() const noexcept;

  /// For your own optimizer: where a slice of `shard()` has its stored weights and its reduced gradient.
  template <Element T = float>
  [[nodiscard]] T* shard_weights(const Slice& slice) const {
    return static_cast<T*>(stored_weights(slice, data_type<T>));
  }
  template <Element T = float>
  [[nodiscard]] T* shard_grad(const Slice& slice) const {
    return static_cast<T*>(reduced_gradient(slice, data_type<T>));
  }

  /// The parameter's gradient, in device memory. The address never changes. A unit's needs the scope of a pass's `use`.
  template <Element T = float>
  [[nodiscard]] T* grad(std::size_t parameter) const {
    return static_cast<T*>(gradient(parameter, data_type<T>));
  }

  /// The weights as the model reads them, in device memory. The address never changes. A unit's need a scope.
  template <Element T = float>
  [[nodiscard]] const T* weights(std::size_t parameter) const {
    return static_cast<const T*>(working_weights(parameter, data_type<T>));
  }

  /// Lets a forward pass use a unit's weights, and begins to fetch the next unit's. One scope is open at a time.
  /// Ranks need not ask alike: one that needs less serves the others from within its next collective call.
  UnitScope use(std::size_t unit, Where where = Where::current());

  /// Begins the pass over one of a sampler's batches.
  template <detail::BatchLike Batch>
  [[nodiscard]] BackwardPass<B> backward_pass(const Batch& batch) {
    bool fixed = true;
    if constexpr (requires { batch.is_fixed(); }) fixed = batch.is_fixed();
    return begin_pass(batch.is_last(), static_cast<double>(batch.size()), fixed);
  }

  /// Begins a pass over data from any other loader.
  [[nodiscard]] BackwardPass<B> backward_pass(const PassOptions& options = {}) {
    return begin_pass(options.last, 1, true);
  }

  /// `finish`, then `apply`. Every rank calls it for every step, even one in which it made no pass.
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

  /// Sends whatever is unsent and judges the result, which `status()` then gives. `apply` or `discard` comes next.
  void finish();

  /// Updates the weights unless the step is skipped, and clears the gradients. Each argument is one of accel's
  /// optimizers, or a function that is your own. No two may share a parameter.
  ///
  /// With a function, this waits for the verdict, and unless the step is skipped calls it, before accel's optimizers
  /// and with the gradients unscaled, divided and clipped. It must update the weights of `shard()` that are not frozen
  /// or another's, and its device work goes on the group's stream.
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

  /// Vetoes a finished step. All ranks must do so alike, which is checked; for one rank's doubts use `request_skip`.
  void discard(Where where = Where::current());

  /// The status of the newest finished step, or of the one `age` steps before it, up to 2. It is good until the next
  /// `finish`. Asking for the newest makes the host wait for the device.
  [[nodiscard]] const StepStatus& status(std::size_t age = 0);

  /// `status(2)`, which never waits, or null in the first two steps.
  [[nodiscard]] const StepStatus* settled_status();

  /// From now on every rank calls `listener` once for each step, in order, at the very end of the step two later. That
  /// never waits. It replaces an earlier function, and an empty one ends the calls.
  void on_status(std::function<void(const StepStatus&)> listener);

  /// Waits for the statuses that the listener has yet to hear of, and delivers them. Call it after the last step.
  void settle();

  /// Any rank may ask, from any thread, before `finish`. All ranks then skip this step.
  void request_skip() noexcept { requests_ |= detail::skip_request; }

  /// Likewise. Two steps later `stopping()` becomes true on all ranks.
  void request_stop() noexcept {
    program_stops_ = true;
    pass_on_stop();
  }
  [[nodiscard]] bool stopping() const noexcept;

  /// Collective calls, between steps, which wait for the device. A frozen parameter, and any that is tied to it, keeps
  /// its value, its optimizer state and its own count of steps. Its gradient is ignored, and need not be marked.
  void freeze(const std::vector<std::size_t>& parameters, Where where = Where::current());
  void unfreeze(const std::vector<std::size_t>& parameters, Where where = Where::current());

  /// By `freeze`, or by its own `frozen`.
  [[nodiscard]] bool is_frozen(std::size_t parameter) const;

  /// Gives every rank rank 0's buffers. Call it before evaluating.
  void sync_buffers(Where where = Where::current());

  /// The same for weights, and their working copies. Call it after loading new ones on rank 0. Sharded weights that
  /// accel holds come from their owners instead, which may have changed them through `shard_weights`.
  void sync_weights(Where where = Where::current());

  /// A collective call, which throws a NumericError that names the rank and the tensor if weights have drifted apart.
  void check_replicas(Where where = Where::current());

  // The rest is for accel itself.

  /// Like `request_stop`, for a stop that a resumed run must not repeat.
  void pass_on_stop() noexcept {
    requests_ |= detail::stop_request;
    asked_to_stop_ = true;
  }

  [[nodiscard]] detail::StepEngine<B>& engine() const noexcept { return *engine_; }
  [[nodiscard]] const detail::WeightSync<B>& weight_sync() const noexcept { return *weights_; }
  [[nodiscard]] detail::StatusFeed<B>& feed() const noexcept { return *feed_; }
  [[nodiscard]] const detail::StepState* step_state() const noexcept { return state_.data(); }
  [[nodiscard]] std::weak_ptr<const void> lifetime() const noexcept { return lifetime_; }
  [[nodiscard]] double clip_norm() const noexcept { return clip_norm_; }            ///< 0 for none.
  [[nodiscard]] bool was_asked_to_stop() const noexcept { return asked_to_stop_; }  ///< On this rank, ever.

  [[nodiscard]] bool skips_unused() const noexcept { return skip_unused_; }

  /// Null unless a framework owns the tensors. Files then hold tied ones under each of their names, as its own do.
  [[nodiscard]] detail::ModuleAdapter* adapter() const noexcept { return adapter_; }
  void follow_module() const {
    if (adapter_ != nullptr) adapter_->follow_module();
  }

  /// `sync_weights`, when accel itself has written them.
  void spread_weights(Where where);

  /// Throws inside the function of `on_status`, where the weights are newer than the status.
  void require_outside_listener(const char* call) const;

  /// Applied so far. It waits for the device.
  [[nodiscard]] std::uint64_t updates();

  /// Weights, buffers, the counts of updates, what is frozen, and the loss scale.
  [[nodiscard]] detail::State state();

  /// A collective call, when the tensors of `state()` have been replaced by those after this many steps.
  void restored(std::uint64_t steps);

 protected:
  void set_adapter(detail::ModuleAdapter& adapter) noexcept { adapter_ = &adapter; }

 private:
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
  double clip_norm_;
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
