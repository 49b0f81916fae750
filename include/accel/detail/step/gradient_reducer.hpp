/// @file
/// The engine under GradientBuckets and DataParallel. It reduces gradients in buckets on the communication stream while
/// the backward pass goes on, and measures each bucket while it is still in the cache.
///
/// Buckets go in index order even when they fill out of order: ranks that disagreed would hang. A step costs one
/// collective for each bucket and one for the tally, allocates nothing, and never makes the host wait for a stream.
#pragma once

#include <accel/comm/process_group.hpp>
#include <accel/detail/comm/agreement.hpp>
#include <accel/detail/kernels/gradients.hpp>
#include <accel/detail/step/bucket_exchange.hpp>
#include <accel/detail/step/bucket_plan.hpp>
#include <accel/detail/step/ready_tracker.hpp>
#include <accel/detail/step/shard_plan.hpp>
#include <accel/detail/trace/trace.hpp>
#include <accel/device/buffer.hpp>

#include <cstddef>
#include <mutex>
#include <optional>
#include <vector>

namespace accel::detail {

template <class B, class T>
Buffer<T, typename B::Device> upload(ProcessGroup<B>& group, const std::vector<T>& values) {
  Buffer<T, typename B::Device> buffer(group.device(), values.size());
  group.copy(values, buffer);
  return buffer;
}

template <Backend B>
class GradientReducer {
  using Device = typename B::Device;
  using Stream = typename Device::Stream;

 public:
  /// A collective call. `op` is sum or mean.
  GradientReducer(ProcessGroup<B>& group, std::vector<Parameter> parameters, const BucketOptions& options, ReduceOp op,
                  Where where, Reduction reduction = {})
      : group_(group),
        where_(where),
        plan_(std::move(parameters), options, std::size_t{Device::host_memory ? 1U : 25U} << 20U, reduction),
        shard_(plan_.sharded
                   ? cut_shards(plan_, static_cast<std::size_t>(group.rank()), static_cast<std::size_t>(group.size()))
                   : cut_shards(plan_, 0, 1)),
        ready_(plan_, group.world()),
        arena_(group.device(), plan_.arena_size * size_of(plan_.gradient_type)),
        segments_(place()),
        squares_(group.device(), plan_.segments.size() * (plan_.sharded ? 2 : 1)),
        exchange_(group, plan_, segments_.data(), op, where),
        written_(group.device().make_event()),
        trace_(group, plan_, where),
        guard_(group.executor()) {
    clear();
  }

  [[nodiscard]] const BucketPlan& plan() const noexcept { return plan_; }
  [[nodiscard]] const ReadyTracker& readiness() const noexcept { return ready_; }
  [[nodiscard]] Segments segments(std::size_t first = 0) const noexcept {
    return {segments_.data() + first, plan_.gradient_type};
  }

  [[nodiscard]] const Shard& shard() const noexcept { return shard_; }
  [[nodiscard]] Trace<B>& trace() noexcept { return trace_; }
  [[nodiscard]] float gain() const noexcept { return exchange_.gain(); }

  /// Squares and fixed-point sums are of gradients with this scale taken out.
  void set_scale(const ScaleAt& scale) noexcept { scale_ = scale; }

  void begin_pass(bool last) {
    const std::lock_guard lock(mutex_);
    const bool follows_another = ready_.in_step();
    ready_.begin_pass(last);
    trace_.begin_pass();
    if (!follows_another || !plan_.fixed_point()) return;
    // On the communication stream, which has followed every stream that the last pass wrote on.
    follow(group_.stream());
    for (std::size_t b = 0; b < plan_.buckets.size(); ++b) exchange_.accumulate(b, scale_);
    group_.executor().order(communication(), group_.stream());
  }

  /// Any thread may call this, while no other makes a call on the group.
  void ready(std::size_t parameter, Stream* stream, std::optional<const void*> address) {
    const std::lock_guard lock(mutex_);
    if (stream != nullptr && stream != &group_.stream()) follow(*stream);  // First, as it may refuse.
    ready_.mark(parameter, address);
    trace_.marked();
    send_below(ready_.complete());
  }

  /// Sends whatever is unsent. After that, on the communication stream, `*squared_norm` is the sum of the result.
  [[nodiscard]] SegmentSquares flush(double* squared_norm) {
    const std::lock_guard lock(mutex_);
    follow(group_.stream());
    send_below(plan_.gradients.size(), false);
    const double* squares = plan_.sharded ? share_squares() : squares_.data();
    communication().reduce(segments_.size(), ReadDoubles{squares}, squared_norm);
    sent_ = 0;
    return {segments_.data(), squares, segments_.size()};
  }

  void end_step() {
    const std::lock_guard lock(mutex_);
    ready_.end_step();
  }

  void clear() { group_.stream().for_each_tile(segments_.size(), ClearGradients{segments()}); }

 private:
  [[nodiscard]] Stream& communication() noexcept { return group_.executor().communication(); }

  Buffer<Segment, Device> place() {
    require_same(group_, "the model", plan_.describe(), where_);
    plan_.place(arena_.data());
    return upload(group_, plan_.segments);
  }

  void follow(Stream& writer) {
    group_.executor().refuse_capture(writer, "sending a gradient bucket");
    writer.record(written_);
    communication().wait(written_);
  }

  /// Sends the buckets that hold only slots below `complete`.
  void send_below(std::size_t complete, bool must_follow = true) {
    for (; sent_ < plan_.buckets.size() && plan_.segments[plan_.buckets[sent_].last - 1].tensor < complete; ++sent_) {
      if (std::exchange(must_follow, false)) follow(group_.stream());
      send(sent_);
    }
  }

  void send(std::size_t b) {
    const BucketPlan::Bucket& bucket = plan_.buckets[b];
    trace_.begin(Span::bucket, b);
    exchange_.reduce(b, scale_);
    communication().reduce_tiles(bucket.own_last - bucket.own_first,
                                 SquareGradients{segments(bucket.own_first), scale_.unscale},
                                 squares_.data() + bucket.own_first);
    trace_.end(Span::bucket, b);
  }

  /// Only a segment's owner has other than 0 for it, so the sum is exact, and the norm is that of a plain run.
  const double* share_squares() {
    const Call call{.operation = Operation::all_reduce,
                    .type = DataType::f64,
                    .count = segments_.size(),
                    .purpose = "the gradients' norm",
                    .where = where_};
    double* const all = squares_.data() + segments_.size();
    group_.executor().enqueue({call, squares_.data(), all}, communication());
    return all;
  }

  ProcessGroup<B>& group_;
  Where where_;
  BucketPlan plan_;
  Shard shard_;
  ReadyTracker ready_;
  Buffer<std::byte, Device> arena_;
  Buffer<Segment, Device> segments_;
  Buffer<double, Device> squares_;  // By segment. If sharded, this rank's and then all ranks'.
  BucketExchange<B> exchange_;
  typename Device::Event written_;
  Trace<B> trace_;
  ScaleAt scale_;
  std::mutex mutex_;
  std::size_t sent_ = 0;
  StreamGuard<B> guard_;
};

}  // namespace accel::detail
