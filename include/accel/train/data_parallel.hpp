/// @file
/// A data-parallel training step. It divides once by the global count, so the rank count and the accumulation do not
/// change the gradient, and it owns the order unscale, check, clip, update.
///
/// Scale, verdict, norm and update count stay on the device. With one of accel's optimizers a step reads each reduced
/// gradient twice, allocates nothing, and waits for nothing newer than two steps.
#pragma once

#include <accel/detail/comm/agreement.hpp>
#include <accel/detail/step/drift_check.hpp>
#include <accel/detail/step/status_log.hpp>
#include <accel/detail/step/weight_sync.hpp>
#include <accel/train/buckets.hpp>
#include <accel/train/loss_scaler.hpp>
#include <accel/train/pass.hpp>
#include <accel/train/status.hpp>

#include <atomic>
#include <concepts>
#include <cstddef>
#include <optional>
#include <type_traits>
#include <vector>

namespace accel {

struct DataParallelOptions {
  LossScaler scaler = LossScaler::off();  ///< For fp16, LossScaler::dynamic().
  std::optional<double> clip_norm = {};   ///< The largest L2 norm of the mean gradient.
  LossKind loss = LossKind::sum;
  BucketOptions buckets = {};
  std::vector<Tensor> buffers = {};
  /// Each rank updates 1/N of the weights, and holds only their optimizer state.
  bool sharded = false;
  /// Sums passes exactly, so that the weights' bits depend on neither the rank count nor the buckets. It needs the
  /// same passes on any rank count, which is the sampler's `fixed_micro_batches`.
  bool reproducible = false;
  std::size_t check_replicas_every = 1000;  ///< Steps, or 0 for never.
};

template <Backend B>
class Checkpoints;
template <Backend B>
class Optimizer;

namespace detail {

template <class T>
concept BatchLike = requires(const T& batch) {
  { batch.is_last() } -> std::convertible_to<bool>;
  { batch.size() } -> std::convertible_to<std::size_t>;
};

}  // namespace detail

template <Backend B>
class DataParallel {
  using Device = typename B::Device;
  using Where = detail::Where;

 public:
  /// A collective call. It checks that all ranks describe the same model, and gives them rank 0's weights and buffers.
  /// `group` and the model's memory must outlive it.
  DataParallel(ProcessGroup<B>& group, std::vector<Parameter> parameters, const DataParallelOptions& options = {},
               Where where = Where::current())
      : group_(group),
        who_(detail::who(group.world())),
        clip_norm_(options.clip_norm.value_or(0)),
        check_every_(options.check_replicas_every),
        where_(where),
        reducer_(group, std::move(parameters), options.buckets, ReduceOp::sum, where,
                 {.sharded = options.sharded && group.size() > 1, .fixed_point = options.reproducible}),
        stats_(group, reducer_, where),
        weights_(group, reducer_.plan(), options.buffers, where),
        drift_(group, reducer_.plan()),
        state_(detail::upload(group, first_state(options.scaler))),
        losses_(group, state_.data(), stats_.contribution(), options.loss == LossKind::mean, options.reproducible,
                options.scaler),
        log_(group.world(), stats_, reducer_, options.scaler),
        guard_(group.executor()) {
    detail::require(!options.clip_norm || (detail::is_finite(clip_norm_) && clip_norm_ > 0), "clip_norm is ",
                    clip_norm_, ". Give a limit above 0, or leave it out for no clipping.");
    detail::require_same(
        group, "DataParallel's options",
        detail::cat(detail::describe(options.scaler), "\nclip_norm ", clip_norm_, "\nthe loss is a ",
                    options.loss == LossKind::sum ? "sum" : "mean", "\ncheck_replicas_every ", check_every_),
        where);
    reducer_.set_scale({&state_.data()->scale, &state_.data()->unscale});
    weights_.broadcast_weights(where);
    weights_.broadcast_buffers(where);
    if (check_every_ > 0) check_replicas(where);  // Whatever a check allocates, it does now.
    group.synchronize();
  }

  [[nodiscard]] ProcessGroup<B>& group() const noexcept { return group_; }
  [[nodiscard]] const std::vector<Parameter>& parameters() const noexcept { return reducer_.plan().parameters; }

  /// The weights that this rank updates. After `finish`, a sharded run has the gradients of these alone.
  [[nodiscard]] const Shard& shard() const noexcept { return reducer_.shard(); }

  /// The parameter's gradient, in device memory. The address never changes.
  template <Element T = float>
  [[nodiscard]] T* grad(std::size_t parameter) const {
    return static_cast<T*>(reducer_.readiness().gradient(parameter, data_type<T>).address);
  }

  /// Begins the pass over one of a sampler's batches.
  template <detail::BatchLike Batch>
  [[nodiscard]] BackwardPass<B> backward_pass(const Batch& batch) {
    if constexpr (requires { batch.is_fixed(); }) {
      detail::require(batch.is_fixed() || !reducer_.plan().fixed_point(), who_, ": reproducible mode needs the same ",
                      "micro-batches on any rank count. Set the sampler's fixed_micro_batches.");
    }
    return begin_pass(batch.is_last(), static_cast<double>(batch.size()));
  }

  /// Begins a pass over data from any other loader.
  [[nodiscard]] BackwardPass<B> backward_pass(const PassOptions& options = {}) { return begin_pass(options.last, 1); }

  /// `finish`, then `apply`. Every rank calls it for every step, even one in which it made no pass.
  template <class AnyOptimizer>
  void step(AnyOptimizer&& optimizer) {
    if constexpr (std::derived_from<std::remove_cvref_t<AnyOptimizer>, Optimizer<B>>) {
      // The rates do not depend on the verdict, so they are made while the last bucket is on its way.
      require_can_finish();
      static_cast<Optimizer<B>&>(optimizer).begin(*this);
      finish();
      update_weights(optimizer);
    } else {
      finish();
      apply(optimizer);
    }
  }

  /// Sends whatever is unsent and judges the result, which `status()` then gives. `apply` or `discard` comes next.
  void finish() {
    require_can_finish();
    losses_.close();
    const detail::DecideStep decide{state_.data(), static_cast<std::size_t>(group_.size()),
                                    static_cast<double>(reducer_.gain()), clip_norm_};
    stats_.finish(requests_.exchange(0), decide);
    finished_ = true;
    log_.settle();
    if (log_.steps() > drift_.begun_at() + detail::StepStatsReducer<B>::lag) drift_.conclude();
  }

  /// Updates the weights unless the step is skipped, and clears the gradients.
  void apply(Optimizer<B>& optimizer) {
    require_phase(true, "apply");
    optimizer.begin(*this);
    update_weights(optimizer);
  }

  /// The same with your own optimizer. This waits for the verdict, and unless the step is skipped calls `update()`,
  /// with the gradients unscaled, divided and clipped. It must update the weights of `shard()`, and its device work
  /// goes on the group's stream.
  template <std::invocable Update>
  void apply(Update&& update) {
    require_phase(true, "apply");
    detail::require(reducer_.plan().gradient_type != DataType::f16, who_,
                    ": unscaled gradients would underflow in f16. ",
                    "Store them as f32 or bf16, or use one of accel's optimizers.");
    if (status().verdict == Verdict::update) {
      group_.stream().for_each_tile(reducer_.plan().segments.size(),
                                    detail::ScaleGradients{reducer_.segments(), &state_.data()->factor});
      if constexpr (Device::host_memory) group_.synchronize(group_.stream());
      update();
      for (std::size_t b = 0; reducer_.plan().sharded && b < reducer_.plan().buckets.size(); ++b) gather_weights(b);
      weights_.refresh_copies();
    }
    reducer_.clear();
    end_update();
  }

  /// Vetoes a finished step. All ranks must do so alike, which is checked; for one rank's doubts use `request_skip`.
  void discard(Where where = Where::current()) {
    require_phase(true, "discard");
    group_.executor().enqueue({{.operation = detail::Operation::barrier, .purpose = "a veto", .where = where}},
                              group_.stream());
    reducer_.clear();
    reducer_.trace().end(detail::Span::update);
    finished_ = false;
  }

  /// The status of the newest finished step, or of the one `age` steps before it, up to 2. It is good until the next
  /// `finish`. Asking for the newest makes the host wait for the device.
  [[nodiscard]] const StepStatus& status(std::size_t age = 0) { return log_.read(age); }

  /// `status(2)`, which never waits, or null in the first two steps.
  [[nodiscard]] const StepStatus* settled_status() {
    return stats_.steps() > detail::StepStatsReducer<B>::lag ? &status(detail::StepStatsReducer<B>::lag) : nullptr;
  }

  /// Any rank may ask, from any thread, before `finish`. All ranks then skip this step.
  void request_skip() noexcept { requests_ |= detail::skip_request; }

  /// Likewise. Two steps later `stopping()` becomes true on all ranks.
  void request_stop() noexcept { requests_ |= detail::stop_request; }
  [[nodiscard]] bool stopping() const noexcept { return log_.stopping(); }

  /// Gives every rank rank 0's buffers. Call it before evaluating.
  void sync_buffers(Where where = Where::current()) {
    weights_.broadcast_buffers(where);
    if constexpr (Device::host_memory) group_.synchronize();
  }

  /// The same for weights, and their working copies. Call it after loading new ones on rank 0.
  void sync_weights(Where where = Where::current()) {
    weights_.broadcast_weights(where);
    if constexpr (Device::host_memory) group_.synchronize();
  }

  /// A collective call, which throws a NumericError that names the rank and the tensor if weights have drifted apart.
  void check_replicas(Where where = Where::current()) {
    drift_.begin(log_.steps(), where);
    drift_.conclude();
  }

 private:
  friend Checkpoints<B>;
  friend Optimizer<B>;

  static std::vector<detail::StepState> first_state(const LossScaler& scaler) {
    detail::StepState state{scaler};
    state.publish_scale();
    return {state};
  }

  BackwardPass<B> begin_pass(bool last, double default_count) {
    require_phase(false, "backward_pass");
    losses_.require_seeded();
    reducer_.begin_pass(last);
    return {reducer_, losses_, losses_.open(default_count)};
  }

  /// After a checkpoint has replaced the weights and the scaler.
  void resume_at(std::size_t steps) {
    restored_ = true;
    log_.resume_at(steps);
    group_.stream().for_each(1, detail::PublishScale{state_.data()});
    weights_.refresh_copies();
    group_.synchronize();
  }

  void update_weights(Optimizer<B>& optimizer) {
    const auto update = [&](std::size_t first, std::size_t last) {
      optimizer.update({reducer_.segments(first), last - first, weights_.device_targets(), state_.data()});
    };
    if (reducer_.plan().sharded) {
      // A bucket at a time, so that its weights leave while they are in the cache.
      const auto& buckets = reducer_.plan().buckets;
      for (std::size_t b = 0; b < buckets.size(); ++b) {
        update(buckets[b].own_first, buckets[b].own_last);
        gather_weights(b);
      }
    } else {
      update(0, reducer_.plan().segments.size());
    }
    end_update();
  }

  void gather_weights(std::size_t bucket) {
    reducer_.trace().begin(detail::Span::weights, bucket);
    weights_.gather(reducer_.plan().buckets[bucket], reducer_.segments().table);
    reducer_.trace().end(detail::Span::weights, bucket);
  }

  void end_update() {
    group_.stream().for_each(1, detail::CountUpdate{state_.data()});
    reducer_.trace().end(detail::Span::update);
    finished_ = false;
    if (check_every_ > 0 && log_.steps() % check_every_ == 0) drift_.begin(log_.steps(), where_);
  }

  void require_can_finish() const {
    require_phase(false, "finish");
    stats_.refuse_capture();
    losses_.require_seeded();
  }

  void require_phase(bool finished, const char* call) const {
    detail::require(finished_ == finished, who_, ": ", call, "() is out of turn. A step is its passes, then finish(), ",
                    "then apply() or discard(); step() does finish() and apply().");
  }

  ProcessGroup<B>& group_;
  std::string who_;
  double clip_norm_;
  std::size_t check_every_;
  Where where_;
  detail::GradientReducer<B> reducer_;
  detail::StepStatsReducer<B> stats_;
  detail::WeightSync<B> weights_;
  detail::DriftCheck<B> drift_;
  Buffer<detail::StepState, Device> state_;
  detail::LossAccumulator<B> losses_;
  detail::StatusLog<B> log_;
  std::atomic<unsigned> requests_ = 0;
  bool finished_ = false;
  const Optimizer<B>* optimizer_ = nullptr;  // The one applied so far. Only compared, as it may be gone.
  bool optimizer_has_state_ = false;
  bool restored_ = false;
  detail::StreamGuard<B> guard_;
};

}  // namespace accel
