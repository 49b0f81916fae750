/// @file
/// The one owner of a training step, under both GradientBuckets and DataParallel. It keeps the step's phase, and drives
/// the parts in order. A step costs one collective for each bucket and one for its statistics, allocates nothing, and
/// makes the host wait for nothing newer than two steps.
#pragma once

#include <accel/detail/comm/agreement.hpp>
#include <accel/detail/step/bucket_plan.hpp>
#include <accel/detail/step/gradient_reducer.hpp>
#include <accel/detail/step/ready_tracker.hpp>
#include <accel/detail/step/shard_plan.hpp>
#include <accel/detail/step/stats_reducer.hpp>
#include <accel/detail/trace/trace.hpp>

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace accel::detail {

/// A step goes through these in order, and may skip any but `reduced`.
enum class StepPhase : std::uint8_t {
  idle,          ///< The gradients are zero.
  accumulating,  ///< In a pass that another will follow.
  last_pass,     ///< In the last pass, whose buckets are sent as they fill.
  reduced,       ///< The gradients are the sum over ranks, and the verdict is on its way.
  unscaled,      ///< They have been made the clipped mean, for the program's own optimizer.
};

template <Backend B>
class StepEngine {
  using Device = typename B::Device;
  using Stream = typename Device::Stream;

 public:
  /// Whoever has applied the updates so far. The address is only compared, as the optimizer may be gone.
  struct Updater {
    const void* optimizer = nullptr;
    bool has_state = false;
  };

  /// A collective call, which checks that all ranks describe the same model. `op` is sum or mean.
  StepEngine(ProcessGroup<B>& group, std::vector<Parameter> parameters, const BucketOptions& options, ReduceOp op,
             Where where, Reduction reduction = {})
      : group_(group),
        plan_(std::move(parameters), options, std::size_t{Device::host_memory ? 1U : 25U} << 20U, reduction),
        shard_(plan_.sharded
                   ? cut_shards(plan_, static_cast<std::size_t>(group.rank()), static_cast<std::size_t>(group.size()))
                   : cut_shards(plan_, 0, 1)),
        caller_(agree_on_model(where)),
        ready_(plan_, group.who()),
        trace_(group, plan_, caller_),
        reducer_(group, plan_, trace_, op, caller_),
        stats_(group, plan_, caller_) {}

  [[nodiscard]] ProcessGroup<B>& group() const noexcept { return group_; }
  [[nodiscard]] const BucketPlan& plan() const noexcept { return plan_; }
  [[nodiscard]] const Shard& shard() const noexcept { return shard_; }
  [[nodiscard]] GradientReducer<B>& reducer() noexcept { return reducer_; }
  [[nodiscard]] StepStatsReducer<B>& stats() noexcept { return stats_; }
  [[nodiscard]] Trace<B>& trace() noexcept { return trace_; }
  [[nodiscard]] Updater& updater() noexcept { return updater_; }

  /// The Caller for this model's collectives: at `where`, or else at the line that made the model.
  [[nodiscard]] const Caller& caller() const noexcept { return caller_; }
  [[nodiscard]] Caller caller(const Where& where) const noexcept { return {where, caller_.owner}; }

  [[nodiscard]] StepPhase phase() const noexcept { return phase_; }
  [[nodiscard]] bool in_pass() const noexcept {
    return phase_ == StepPhase::accumulating || phase_ == StepPhase::last_pass;
  }
  [[nodiscard]] bool is_reduced() const noexcept { return phase_ >= StepPhase::reduced; }

  /// For DataParallel and its checkpoints, which throw unless `in_turn`.
  void require_turn(bool in_turn, const char* call) const {
    require(in_turn, group_.who(), ": ", call, "() is out of turn. A step is its passes, then finish(), ",
            "then apply() or discard(); step() does finish() and apply().");
  }

  /// Passes begun and steps finished. The steps include those before a resume.
  [[nodiscard]] std::uint64_t passes() const noexcept { return passes_; }
  [[nodiscard]] std::uint64_t steps() const noexcept { return resumed_at_.value_or(0) + stats_.steps(); }

  [[nodiscard]] bool is_fresh() const noexcept { return !resumed_at_ && stats_.steps() == 0; }
  void resume_at(std::uint64_t steps) noexcept { resumed_at_ = steps; }

  [[nodiscard]] void* gradient(std::size_t parameter, DataType type) const {
    return ready_.gradient(parameter, type).address;
  }

  void begin_pass(bool last) {
    const std::lock_guard lock(mutex_);
    require(phase_ != StepPhase::last_pass, group_.who(),
            ": a backward pass began after the step's last, whose gradients may have been sent. ",
            "Finish the step first or, to accumulate, give every pass but the last `.last = false`.");
    const bool follows_another = in_pass();
    phase_ = last ? StepPhase::last_pass : StepPhase::accumulating;
    ++passes_;
    ready_.begin_pass();
    trace_.begin_pass();
    if (follows_another && plan_.fixed_point()) reducer_.accumulate();
  }

  /// Any thread may call this, while no other makes a call on the group.
  void ready(std::size_t parameter, Stream* stream, std::optional<const void*> address) {
    const std::lock_guard lock(mutex_);
    const std::string& name = ready_.parameter(parameter).name;
    require(in_pass(), group_.who(), ": '", name, "' was marked ready outside a backward pass. Begin a pass first.");
    if (stream != nullptr && stream != &group_.stream()) reducer_.wait_for(*stream);  // First, as it may refuse.
    ready_.mark(parameter, address);
    trace_.marked();
    if (phase_ == StepPhase::last_pass) reducer_.send_complete(ready_.complete());
  }

  /// Call it before anything of the step's end is done, so that a refusal leaves the step whole.
  void refuse_capture() const { group_.executor().streams().refuse_capture(group_.stream(), "the end of a step"); }

  /// Ends the step's communication. `decide` is a kernel that completes its record.
  template <class Decide>
  void finish(unsigned requests, const Decide& decide) {
    constexpr std::size_t lag = StepStatsReducer<B>::lag;
    const std::lock_guard lock(mutex_);
    if (stats_.steps() >= lag) (void)stats_.read(stats_.steps() - lag);
    trace_.begin_wait();
    stats_.contribute(requests, ready_);
    stats_.reduce(reducer_.flush(stats_.record() + Field::squared_norm), decide);
    ready_.end_step();
    group_.executor().job().note_step(steps());
    trace_.end_wait();
    phase_ = StepPhase::reduced;
  }

  /// Multiplies the gradients by a float in device memory, once however often it is called.
  void unscale(const float* factor) {
    if (std::exchange(phase_, StepPhase::unscaled) == StepPhase::unscaled) return;
    group_.stream().for_each_tile(plan_.segments.size(), ScaleGradients{reducer_.segments(), factor});
  }

  /// The gradients must have been cleared, by `reducer().clear()` or by a fused update.
  void end_step() {
    trace_.end(Span::update);
    phase_ = StepPhase::idle;
  }

 private:
  Caller agree_on_model(const Where& where) {
    require_same(group_, "the model", plan_.describe(), where);
    return {where, group_.executor().context().new_owner(Owner::Kind::model)};
  }

  ProcessGroup<B>& group_;
  BucketPlan plan_;
  Shard shard_;
  Caller caller_;
  ReadyTracker ready_;
  Trace<B> trace_;  // Destroyed after reducer_ and stats_, which wait for the streams.
  GradientReducer<B> reducer_;
  StepStatsReducer<B> stats_;
  std::mutex mutex_;
  StepPhase phase_ = StepPhase::idle;
  std::uint64_t passes_ = 0;
  std::optional<std::uint64_t> resumed_at_;
  Updater updater_;
};

}  // namespace accel::detail
