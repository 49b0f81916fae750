/// @file
/// The engine under GradientBuckets and DataParallel. It reduces gradients in buckets on the communication stream while
/// the backward pass goes on, and measures each bucket while it is still in the cache.
///
/// Buckets go in index order even when they fill out of order: ranks that disagreed would hang. A step costs one
/// collective for each bucket and one for the tally, allocates nothing, and never makes the host wait for a stream.
#pragma once

#include <accel/comm/agreement.hpp>
#include <accel/comm/process_group.hpp>
#include <accel/device/buffer.hpp>
#include <accel/train/gradient_kernels.hpp>
#include <accel/train/layout.hpp>
#include <accel/train/marks.hpp>
#include <accel/train/shard.hpp>
#include <accel/train/trace.hpp>
#include <accel/train/wire.hpp>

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
class Reducer {
  using Device = typename B::Device;
  using Stream = typename Device::Stream;

 public:
  /// A collective call. `op` is sum or mean.
  Reducer(ProcessGroup<B>& group, std::vector<Parameter> parameters, const BucketOptions& options, ReduceOp op,
          Where where, Reduction reduction = {})
      : group_(group),
        where_(where),
        layout_(std::move(parameters), options, std::size_t{Device::host_memory ? 1U : 25U} << 20U, reduction),
        shard_(layout_.sharded
                   ? cut_shards(layout_, static_cast<std::size_t>(group.rank()), static_cast<std::size_t>(group.size()))
                   : cut_shards(layout_, 0, 1)),
        marks_(layout_, group.world()),
        arena_(group.device(), layout_.arena_size * size_of(layout_.gradient_type)),
        segments_(place()),
        squares_(group.device(), layout_.segments.size() * (layout_.sharded ? 2 : 1)),
        wire_(group, layout_, segments_.data(), op, where),
        written_(group.device().make_event()),
        trace_(group, layout_, where),
        guard_(group.channel()) {
    clear();
  }

  [[nodiscard]] const Layout& layout() const noexcept { return layout_; }
  [[nodiscard]] const Marks& marks() const noexcept { return marks_; }
  [[nodiscard]] Segments segments(std::size_t first = 0) const noexcept {
    return {segments_.data() + first, layout_.gradient_type};
  }

  [[nodiscard]] const Shard& shard() const noexcept { return shard_; }
  [[nodiscard]] Trace<B>& trace() noexcept { return trace_; }
  [[nodiscard]] float gain() const noexcept { return wire_.gain(); }

  /// Squares and fixed-point sums are of gradients with this scale taken out.
  void set_scale(const ScaleAt& scale) noexcept { scale_ = scale; }

  void begin_pass(bool last) {
    const std::lock_guard lock(mutex_);
    const bool follows_another = marks_.in_step();
    marks_.begin_pass(last);
    trace_.begin_pass();
    if (!follows_another || !layout_.fixed_point()) return;
    // On the communication stream, which has followed every stream that the last pass wrote on.
    follow(group_.stream());
    for (std::size_t b = 0; b < layout_.buckets.size(); ++b) wire_.accumulate(b, scale_);
    group_.channel().order(communication(), group_.stream());
  }

  /// Any thread may call this, while no other makes a call on the group.
  void ready(std::size_t parameter, Stream* stream, std::optional<const void*> address) {
    const std::lock_guard lock(mutex_);
    if (stream != nullptr && stream != &group_.stream()) follow(*stream);  // First, as it may refuse.
    marks_.mark(parameter, address);
    trace_.marked();
    send_below(marks_.complete());
  }

  /// Sends whatever is unsent. After that, on the communication stream, `*squared_norm` is the sum of the result.
  [[nodiscard]] SegmentSquares flush(double* squared_norm) {
    const std::lock_guard lock(mutex_);
    follow(group_.stream());
    send_below(layout_.slots.size(), false);
    const double* squares = layout_.sharded ? share_squares() : squares_.data();
    communication().reduce(segments_.size(), ReadDoubles{squares}, squared_norm);
    sent_ = 0;
    return {segments_.data(), squares, segments_.size()};
  }

  void end_step() {
    const std::lock_guard lock(mutex_);
    marks_.end_step();
  }

  void clear() { group_.stream().for_each_tile(segments_.size(), ClearGradients{segments()}); }

 private:
  [[nodiscard]] Stream& communication() noexcept { return group_.channel().communication(); }

  Buffer<Segment, Device> place() {
    require_same(group_, "the model", layout_.describe(), where_);
    layout_.place(arena_.data());
    return upload(group_, layout_.segments);
  }

  void follow(Stream& writer) {
    group_.channel().refuse_capture(writer, "sending a gradient bucket");
    writer.record(written_);
    communication().wait(written_);
  }

  /// Sends the buckets that hold only slots below `complete`.
  void send_below(std::size_t complete, bool must_follow = true) {
    for (; sent_ < layout_.buckets.size() && layout_.segments[layout_.buckets[sent_].last - 1].slot < complete;
         ++sent_) {
      if (std::exchange(must_follow, false)) follow(group_.stream());
      send(sent_);
    }
  }

  void send(std::size_t b) {
    const Layout::Bucket& bucket = layout_.buckets[b];
    trace_.begin(Span::bucket, b);
    wire_.reduce(b, scale_);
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
    group_.channel().enqueue({call, squares_.data(), all}, communication());
    return all;
  }

  ProcessGroup<B>& group_;
  Where where_;
  Layout layout_;
  Shard shard_;
  Marks marks_;
  Buffer<std::byte, Device> arena_;
  Buffer<Segment, Device> segments_;
  Buffer<double, Device> squares_;  // By segment. If sharded, this rank's and then all ranks'.
  Wire<B> wire_;
  typename Device::Event written_;
  Trace<B> trace_;
  ScaleAt scale_;
  std::mutex mutex_;
  std::size_t sent_ = 0;
  StreamGuard<B> guard_;
};

}  // namespace accel::detail
