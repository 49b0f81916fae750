/// @file
/// The one owner of a training step, under both GradientBuckets and DataParallel. It keeps the step's phase, and drives
/// the parts in order. A step costs one collective for each bucket, a ballot and one for its statistics, allocates
/// nothing, and makes the host wait for nothing newer than two steps.
#pragma once

#include <accel/detail/comm/agreement.hpp>
#include <accel/detail/step/bucket_plan.hpp>
#include <accel/detail/step/bucket_size.hpp>
#include <accel/detail/step/early_sending.hpp>
#include <accel/detail/step/gradient_reducer.hpp>
#include <accel/detail/step/late_write_check.hpp>
#include <accel/detail/step/model_memory.hpp>
#include <accel/detail/step/optimizer_roster.hpp>
#include <accel/detail/step/ready_tracker.hpp>
#include <accel/detail/step/shard_plan.hpp>
#include <accel/detail/step/stats_reducer.hpp>
#include <accel/detail/step/straggler_watch.hpp>
#include <accel/detail/step/unit_tracker.hpp>
#include <accel/detail/trace/trace.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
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
class StepEngine final : BucketSender {
  using Device = typename B::Device;
  using Stream = typename Device::Stream;

 public:
  /// A collective call, which checks that all ranks describe the same model. `op` is sum or mean.
  StepEngine(ProcessGroup<B>& group, std::vector<Parameter> parameters, const BucketOptions& options, ReduceOp op,
             Where where, const Reduction& reduction = {}, std::span<const Tensor> buffers = {})
      : group_(group),
        plan_(make_plan(std::move(parameters), options, reduction, where)),
        shard_(plan_.sharded
                   ? cut_shards(plan_, static_cast<std::size_t>(group.rank()), static_cast<std::size_t>(group.size()))
                   : cut_shards(plan_, 0, 1)),
        memory_(group.executor().streams().models(), plan_, buffers),
        caller_(agree_on_model(where)),
        ready_(plan_, group.who()),
        units_(plan_, group.who()),
        trace_(group, plan_, caller_),
        late_writes_(group, plan_),
        reducer_(group, plan_, trace_, op, caller_),
        stats_(group, plan_, caller_),
        early_(group, caller_.owner, *this, plan_.gradient_slots > 0 ? 0 : plan_.buckets.size(),
               options.always_overlap),
        stragglers_(static_cast<std::size_t>(group.is_main() ? group.size() : 0)) {
    if (group.size() > 1) group.executor().streams().time_waits();
  }

  [[nodiscard]] ProcessGroup<B>& group() const noexcept { return group_; }
  [[nodiscard]] const BucketPlan& plan() const noexcept { return plan_; }
  [[nodiscard]] const Shard& shard() const noexcept { return shard_; }
  [[nodiscard]] GradientReducer<B>& reducer() noexcept { return reducer_; }
  [[nodiscard]] StepStatsReducer<B>& stats() noexcept { return stats_; }
  [[nodiscard]] Trace<B>& trace() noexcept { return trace_; }
  [[nodiscard]] UnitTracker& units() noexcept { return units_; }
  [[nodiscard]] OptimizerRoster& roster() noexcept { return roster_; }

  /// The Caller for the collectives of a step, and for one that the program asks of the model at `where`.
  [[nodiscard]] const Caller& caller() const noexcept { return caller_; }
  [[nodiscard]] Caller caller(const Where& where) const noexcept {
    return {where, {.kind = Owner::Kind::model, .number = caller_.owner.number}};
  }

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

  /// A collective call, between steps. `frozen` is by gradient.
  void set_frozen(const std::vector<bool>& frozen, const Caller& caller) {
    group_.synchronize();
    plan_.set_frozen(frozen);
    reducer_.follow_plan(caller);
    note_change();
  }

  /// Counts changes to what a checkpoint holds that are not steps, such as a new `lr_scale`.
  void note_change() noexcept { ++changes_; }
  [[nodiscard]] std::uint64_t changes() const noexcept { return changes_; }

  [[nodiscard]] const Parameter& parameter(std::size_t p) const { return ready_.parameter(p); }
  [[nodiscard]] void* gradient(std::size_t parameter, DataType type) const {
    const AnyPointer gradient = ready_.gradient(parameter, type);
    units_.require_in_scope(parameter, Direction::backward);
    return gradient.address;
  }

  /// The gradient of a slice of `shard()`. Throws if it is no such slice.
  [[nodiscard]] const BucketPlan::GradientInfo& gradient_of(const Slice& slice) const {
    const std::size_t t =
        parameter(slice.parameter).frozen ? BucketPlan::no_gradient : plan_.gradient_of[slice.parameter];
    require(t != BucketPlan::no_gradient && slice.state >= plan_.gradients[t].own_state &&
                slice.state + slice.count <= plan_.gradients[t].own_state + plan_.gradients[t].own_size,
            group_.who(), ": a slice of '", parameter(slice.parameter).name,
            "' is not in this rank's shard(). Take it from there.");
    return plan_.gradients[t];
  }

  [[nodiscard]] void* gradient(const Slice& slice, DataType type) const {
    (void)ready_.gradient(slice.parameter, type);
    return reduced_gradient(gradient_of(slice), slice.offset, slice.state).address;
  }

  void begin_pass(bool last) {
    const std::lock_guard lock(mutex_);
    require(phase_ != StepPhase::last_pass, group_.who(),
            ": a backward pass began after the step's last, whose gradients may have been sent. ",
            "Finish the step first or, to accumulate, give every pass but the last `.last = false`.");
    memory_.hold_gradients();
    const bool follows_another = in_pass();
    phase_ = last ? StepPhase::last_pass : StepPhase::accumulating;
    ++passes_;
    group_.executor().job().note_step(steps());
    ready_.begin_pass();
    units_.begin_pass(last);
    trace_.begin_pass();
    if (follows_another && plan_.fixed_point()) reducer_.accumulate();
  }

  /// Any thread may call this, while no other makes a call on the group.
  void ready(std::size_t parameter, Stream* stream, std::optional<const void*> address) {
    const std::lock_guard lock(mutex_);
    const std::string& name = ready_.parameter(parameter).name;
    require(in_pass(), group_.who(), ": '", name, "' was marked ready outside a backward pass. Begin a pass first.");
    const bool on_other_stream = stream != nullptr && stream != &group_.stream();
    if (on_other_stream) reducer_.wait_for(*stream);  // First, as it may refuse.
    ready_.mark(parameter, address);
    trace_.marked();
    if (phase_ != StepPhase::last_pass) return;
    if (ready_.complete() == plan_.gradients.size()) early_.complete();
    if (late_writes_.is_on()) {
      if (!plan_.parameters[parameter].frozen) {
        late_writes_.marked(plan_.gradient_of[parameter], on_other_stream ? *stream : group_.stream());
      }
      if (on_other_stream) reducer_.wait_for(*stream);
    } else if (reducer_.can_send(ready_.complete()) && early_.may_send()) {
      reducer_.send_complete(ready_.complete());
    }
  }

  /// Call it when the scope of the backward pass's newest unit has ended.
  void seal_unit() {
    if (late_writes_.is_on() && phase_ == StepPhase::last_pass) late_writes_.seal(units_.lowest_backward(), ready_);
  }

  /// Call it before anything of the step's end is done, so that a refusal leaves the step whole.
  void refuse_capture() const { group_.executor().streams().refuse_capture(group_.stream(), "the end of a step"); }

  /// A collective call, which must come before those of a step's end: other ranks may still need a sharded model.
  void serve_sweeps(bool ends_passes) {
    const Call next{.operation = Operation::all_reduce, .purpose = "the end of a step", .caller = caller_};
    group_.executor().serve_sweeps(next, ends_passes && plan_.gradient_slots > 0 ? caller_.owner.number : 0);
  }

  /// Ends the step's communication. `decide` is a kernel that completes its record.
  template <class Decide>
  void finish(unsigned requests, const Decide& decide) {
    constexpr std::size_t lag = StepStatsReducer<B>::lag;
    const std::lock_guard lock(mutex_);
    early_.check_promise();
    if (late_writes_.is_on() && phase_ == StepPhase::last_pass) late_writes_.verify(ready_);
    std::optional<unsigned> delay;
    if (stats_.steps() >= lag) {
      const double* const record = stats_.read(stats_.steps() - lag);
      delay = stats_.delay(record);
      if (group_.is_main()) name_stragglers(stragglers_.add_step(stats_.waits(record), now()));
    }
    trace_.begin_wait();
    stats_.contribute(requests | early_.delay() << delay_shift, ready_);
    stats_.reduce(reducer_.flush(stats_.record() + Field::squared_norm), decide);
    calls_at_finish_ = group_.executor().job().calls().log().size();
    ready_.end_step();
    units_.end_passes();
    group_.executor().job().note_step(steps());
    trace_.end_wait();
    early_.end_step(delay);
    phase_ = StepPhase::reduced;
  }

  /// Multiplies the gradients by a float in device memory, once however often it is called.
  void unscale(const float* factor) {
    if (std::exchange(phase_, StepPhase::unscaled) == StepPhase::unscaled) return;
    group_.stream().for_each_tile(plan_.segments.size(), ScaleGradients{reducer_.segments(), factor});
  }

  /// How many of this rank's calls the newest step's record vouches for.
  [[nodiscard]] std::uint64_t calls_at_finish() const noexcept { return calls_at_finish_; }

  /// Whether the host has begun an update and not ended it. If it stays so, the weights are of no step.
  [[nodiscard]] bool is_updating() const noexcept { return updating_; }
  void begin_update() noexcept { updating_ = true; }

  /// Counts the times that accel has written the weights outside an update.
  void note_rewrite() noexcept { ++rewrites_; }
  [[nodiscard]] std::uint64_t rewrites() const noexcept { return rewrites_; }

  /// `watcher` is called at the end of each step, for as long as it lives.
  void watch_steps(const std::shared_ptr<std::function<void()>>& watcher) {
    std::erase_if(watchers_, [](const auto& one) { return one.expired(); });
    watchers_.emplace_back(watcher);
  }

  /// The gradients must have been cleared, by `reducer().clear()` or by a fused update.
  void end_step() {
    trace_.end(Span::update);
    memory_.release_gradients();
    units_.end_step();
    phase_ = StepPhase::idle;
    updating_ = false;
    for (const auto& watcher : watchers_) {
      if (const auto living = watcher.lock()) (*living)();
    }
  }

 private:
  BucketPlan make_plan(std::vector<Parameter> parameters, const BucketOptions& options, const Reduction& reduction,
                       const Where& where) {
    BucketPlan plan(std::move(parameters), options, std::size_t{Device::host_memory ? 1U : 25U} << 20U, reduction);
    if (!options.automatic_bytes || group_.size() == 1) return plan;
    require_same(group_, "the model", plan.describe(), where);
    const std::size_t bytes = measure_bucket_bytes(group_, plan, where);
    return {std::move(plan.parameters), options, bytes, reduction};
  }

  Caller agree_on_model(const Where& where) {
    require_same(group_, "the model", plan_.describe(), where);
    Owner owner = group_.executor().context().new_owner(Owner::Kind::model);
    owner.in_step = true;
    return {where, owner};
  }

  /// Each rank is named once, however many models it holds up.
  void name_stragglers(const std::optional<Stragglers>& found) {
    if (!found) return;
    const GroupContext& context = group_.executor().context();
    std::vector<int>& named = group_.executor().streams().stragglers();
    std::vector<int> ranks;
    for (const int rank : found->ranks) {
      if (std::find(named.begin(), named.end(), context.job_rank(rank)) == named.end()) ranks.push_back(rank);
    }
    if (ranks.empty()) return;
    std::vector<std::string> hosts;
    for (const int rank : ranks) {
      named.push_back(context.job_rank(rank));
      const std::string& host = context.host(rank).name;
      if (std::find(hosts.begin(), hosts.end(), host) == hosts.end()) hosts.push_back(host);
    }
    notice(context.name_ranks(ranks), " on ", listed(hosts), found->describe(ranks.size()));
  }

  void catch_up(const Call& next) override {
    const std::lock_guard lock(mutex_);
    if (phase_ == StepPhase::last_pass && !late_writes_.is_on()) reducer_.send_complete(ready_.complete());
    reducer_.catch_up(next);
  }

  ProcessGroup<B>& group_;
  BucketPlan plan_;
  Shard shard_;
  ModelMemory memory_;
  Caller caller_;
  ReadyTracker ready_;
  UnitTracker units_;
  Trace<B> trace_;                 // Destroyed after reducer_ and stats_, which wait for the streams.
  LateWriteCheck<B> late_writes_;  // Likewise.
  GradientReducer<B> reducer_;
  StepStatsReducer<B> stats_;
  EarlySending<B> early_;
  StragglerWatch stragglers_;
  std::mutex mutex_;
  StepPhase phase_ = StepPhase::idle;
  bool updating_ = false;
  std::vector<std::weak_ptr<std::function<void()>>> watchers_;
  std::uint64_t calls_at_finish_ = 0;
  std::uint64_t passes_ = 0;
  std::uint64_t changes_ = 0;
  std::uint64_t rewrites_ = 0;
  std::optional<std::uint64_t> resumed_at_;
  OptimizerRoster roster_{plan_};
};

}  // namespace accel::detail
