/// @file
/// Holds the gradients, and reduces them in buckets on the communication stream. Each bucket is squared for the norm
/// while it is still in the cache. Buckets go in index order even when they fill out of order: ranks that disagreed
/// would hang.
#pragma once

#include <accel/detail/comm/executor.hpp>
#include <accel/detail/kernels/gradients.hpp>
#include <accel/detail/step/bucket_exchange.hpp>
#include <accel/detail/step/bucket_plan.hpp>
#include <accel/detail/step/gradient_arena.hpp>
#include <accel/detail/step/partial_sums.hpp>
#include <accel/detail/step/sharded_gradients.hpp>
#include <accel/detail/step/upload.hpp>
#include <accel/detail/trace/trace.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace accel::detail {

template <Backend B>
class GradientReducer {
  using Device = typename B::Device;
  using Stream = typename Device::Stream;

 public:
  /// A collective call, which gives `plan` the gradients' addresses. `op` is sum or mean.
  GradientReducer(ProcessGroup<B>& group, BucketPlan& plan, Trace<B>& trace, ReduceOp op, const Caller& caller)
      : group_(group),
        plan_(plan),
        trace_(trace),
        caller_(caller),
        arena_(group.template make_buffer<std::byte>(place_gradients(plan, nullptr) * size_of(plan.gradient_type),
                                                     caller)),
        segments_((place_gradients(plan, arena_.data()), upload(group, reduced_segments(plan)))),
        frozen_(group.device(), 0),
        squares_(group.device(), plan.segments.size() * (plan.sharded ? 2 : 1)),
        exchange_(group, plan, segments_.data(), op, caller),
        ballot_(upload(group, std::vector<std::int32_t>{1, 0})),
        written_(group.device().make_event()),
        guard_(group) {
    if (plan.gradient_slots > 0) sharded_.emplace(group, plan, exchange_, segments_.data());
    clear();
  }

  /// A collective call, on idle streams, when the plan's frozen gradients have changed.
  void follow_plan(const Caller& caller) {
    std::vector<Segment> frozen;
    for (Segment segment : plan_.segments) {
      const bool is_frozen = std::exchange(segment.size, plan_.full_size(segment)) == 0;
      if (is_frozen && !plan_.gradients[segment.tensor].shard) frozen.push_back(segment);
    }
    frozen_ = upload(group_, frozen);
    group_.stream().zero(squares_.data(), squares_.size() * sizeof(double));
    group_.copy(reduced_segments(plan_), segments_);
    exchange_.follow_plan(caller);
    if (sharded_) sharded_->follow_plan();
  }

  [[nodiscard]] Segments segments(std::size_t first = 0) const noexcept {
    return {segments_.data() + first, plan_.gradient_type};
  }

  [[nodiscard]] float gain() const noexcept { return exchange_.gain(); }

  /// Squares and fixed-point sums are of gradients with this scale taken out.
  void set_scale(const ScaleAt& scale) noexcept { scale_ = scale; }

  /// Makes the communication stream wait for the gradients that `writer` has been asked to write.
  void wait_for(Stream& writer) {
    group_.executor().streams().refuse_capture(writer, "sending a gradient bucket");
    writer.record(written_);
    communication().wait(written_);
  }

  /// Moves a pass's gradients into the fixed-point sums. It uses the communication stream, which has waited for every
  /// stream that the pass wrote on.
  void accumulate() {
    wait_for(group_.stream());
    for (const std::size_t b : live()) exchange_.accumulate(b, scale_);
    group_.executor().streams().order(communication(), group_.stream());
  }

  /// Whether the next bucket holds only the first `complete` gradients. Buckets that go again wait for the step's end,
  /// so that a step catches up only once.
  [[nodiscard]] bool can_send(std::size_t complete) const noexcept {
    if (partial_sums_) return false;
    return sent_ < live().size() && plan_.segments[plan_.buckets[live()[sent_]].last - 1].tensor < complete;
  }

  void send_complete(std::size_t complete) {
    if (!can_send(complete)) return;
    wait_for(group_.stream());  // First, as it may refuse.
    enter_window();
    for (; can_send(complete); ++sent_) send(live()[sent_]);
  }

  /// A collective call, after `send_complete`. Makes the collectives of all other buckets, which other ranks may have
  /// begun. Those that any rank had not filled count as unsent afterwards.
  void catch_up(const Call& next) {
    const std::size_t filled = sent_;
    for (std::size_t i = filled; i < live().size(); ++i) partial_sums().send_nothing(live()[i]);
    const std::int32_t unfilled = group_.executor().vote(static_cast<std::int32_t>(live().size() - filled), next);
    sent_ = live().size() - std::min(live().size(), static_cast<std::size_t>(unfilled));
    for (std::size_t i = sent_; i < filled; ++i) partial_sums().set_aside(live()[i]);
  }

  /// A collective call, which adds a unit's gradients to their owners' shards: those in its slot, or else zeros.
  void reduce_unit(std::size_t unit, bool written) {
    if (!sharded_) return;
    wait_for(group_.stream());
    for (const std::size_t b : plan_.units[unit].buckets) {
      if (!plan_.buckets[b].live) continue;
      trace_.begin(Span::bucket, b);
      sharded_->reduce(b, written, scale_);
      trace_.end(Span::bucket, b);
    }
    if (written) sharded_->clear_slot(unit);
  }

  /// Sends whatever is unsent. After that, on the communication stream, `*squared_norm` is that of the result.
  [[nodiscard]] SegmentSquares flush(double* squared_norm) {
    enter_window();
    wait_for(group_.stream());
    for (; sent_ < live().size(); ++sent_) send(live()[sent_]);
    for (std::size_t b = 0; b < plan_.buckets.size() && sharded_; ++b) {
      if (!plan_.in_slot(plan_.buckets[b]) || !plan_.buckets[b].live) continue;
      sharded_->complete(b, scale_);
      square(plan_.buckets[b]);
    }
    if (frozen_.size() > 0) {  // The model may have written them all the same.
      communication().for_each_tile(frozen_.size(), ClearGradients{{frozen_.data(), plan_.gradient_type}});
    }
    const double* squares = plan_.sharded ? share_squares() : squares_.data();
    communication().reduce(segments_.size(), ReadDoubles{squares}, squared_norm);
    sent_ = 0;
    if (partial_sums_) group_.synchronize(communication());
    partial_sums_.reset();
    return {segments_.data(), squares, segments_.size()};
  }

  void clear() { group_.stream().for_each_tile(segments_.size(), ClearGradients{segments()}); }

 private:
  [[nodiscard]] const std::vector<std::size_t>& live() const noexcept { return plan_.live_buckets; }
  [[nodiscard]] Stream& communication() noexcept { return group_.executor().streams().communication(); }

  /// Tells the ranks that are at another call, without waiting for them, that buckets come first.
  void enter_window() {
    OverlapWindow& window = group_.executor().window();
    if (!window.is_open_for(caller_.owner) || window.entered()) return;
    const Call call = group_.executor().ballot("the first gradient bucket", caller_.where);
    group_.executor().enqueue({call, ballot_.data(), ballot_.data() + 1}, communication());
    window.enter();
  }

  PartialSums<B>& partial_sums() {
    if (partial_sums_) return *partial_sums_;
    group_.synchronize(communication());
    partial_sums_ = std::make_unique<PartialSums<B>>(group_, plan_, exchange_, segments_.data());
    return *partial_sums_;
  }

  void send(std::size_t b) {
    trace_.begin(Span::bucket, b);
    exchange_.reduce(b, scale_);
    if (partial_sums_) partial_sums_->add_back(b);
    square(plan_.buckets[b]);
    trace_.end(Span::bucket, b);
  }

  void square(const BucketPlan::Bucket& bucket) {
    communication().reduce_tiles(bucket.owned(), SquareGradients{segments(bucket.own_first), scale_.unscale},
                                 squares_.data() + bucket.own_first);
  }

  /// Only a segment's owner has other than 0 for it, so the sum is exact, and the norm is that of a plain run.
  const double* share_squares() {
    const Call call{.operation = Operation::all_reduce,
                    .type = DataType::f64,
                    .count = segments_.size(),
                    .purpose = "the gradients' norm",
                    .caller = caller_};
    double* const all = squares_.data() + segments_.size();
    group_.executor().enqueue({call, squares_.data(), all}, communication());
    return all;
  }

  ProcessGroup<B>& group_;
  const BucketPlan& plan_;
  Trace<B>& trace_;
  Caller caller_;
  Buffer<std::byte, Device> arena_;
  Buffer<Segment, Device> segments_;
  Buffer<Segment, Device> frozen_;  // Those that are empty in segments_, at their full size.
  Buffer<double, Device> squares_;  // By segment. If sharded, this rank's and then all ranks'.
  BucketExchange<B> exchange_;
  std::optional<ShardedGradients<B>> sharded_;
  std::unique_ptr<PartialSums<B>> partial_sums_;
  Buffer<std::int32_t, Device> ballot_;  // This rank's vote, and the result, which it does not read.
  typename Device::Event written_;
  ScaleAt scale_;
  std::size_t sent_ = 0;  // Of the live buckets.
  StreamGuard<B> guard_;
};

}  // namespace accel::detail
