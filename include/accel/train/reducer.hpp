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
#include <accel/train/ranges.hpp>

#include <algorithm>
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
          Where where)
      : group_(group),
        where_(where),
        layout_(std::move(parameters), options, std::size_t{Device::host_memory ? 1U : 25U} << 20U),
        marks_(layout_, group.world()),
        arena_(group.device(), layout_.arena_size * size_of(layout_.gradient_type)),
        wire_(group.device(), wire_bytes()),
        segments_(place()),
        squares_(group.device(), layout_.segments.size()),
        ranges_(bucket_ranges(group, layout_, where)),
        written_(group.device().make_event()),
        guard_(group.channel()) {
    // A sum can overflow f16 when every rank's value fits, and an engine's mean rounds 1/N to the wire's type.
    const auto ranks = static_cast<float>(group.size());
    wire_op_ = layout_.wire_type == DataType::f16 ? ReduceOp::mean : wire_.size() > 0 ? ReduceOp::sum : op;
    const float correction = wire_op_ == op ? 1 : op == ReduceOp::sum ? ranks : 1 / ranks;
    (wire_.size() > 0 ? decode_factor_ : gain_) = correction;
    clear();
  }

  [[nodiscard]] const Layout& layout() const noexcept { return layout_; }
  [[nodiscard]] const Marks& marks() const noexcept { return marks_; }
  [[nodiscard]] Segments segments(std::size_t first = 0) const noexcept {
    return {segments_.data() + first, layout_.gradient_type};
  }

  /// What the arena must be multiplied by to give what `op` asked for. Only f16 storage makes it other than 1.
  [[nodiscard]] float gain() const noexcept { return gain_; }

  /// Squares are taken after multiplying by this device value.
  void set_unscale(const float* unscale) noexcept { unscale_ = unscale; }

  void begin_pass(bool last) {
    const std::lock_guard lock(mutex_);
    marks_.begin_pass(last);
  }

  /// Any thread may call this, while no other makes a call on the group.
  void ready(std::size_t parameter, Stream* stream, std::optional<const void*> address) {
    const std::lock_guard lock(mutex_);
    marks_.mark(parameter, address);
    if (stream != nullptr && stream != &group_.stream()) follow(*stream);
    send_below(marks_.complete());
  }

  /// Sends whatever is unsent. After that, on the communication stream, `*squared_norm` holds the sum of all squares
  /// and
  /// `*overflow_slot` the first slot that is not finite, or -1.
  void flush(double* squared_norm, double* overflow_slot) {
    const std::lock_guard lock(mutex_);
    follow(group_.stream());
    send_below(layout_.slots.size(), false);
    communication().reduce(squares_.size(), ReadDoubles{squares_.data()}, squared_norm);
    communication().for_each(
        1, FindOverflow{segments_.data(), squares_.data(), squares_.size(), squared_norm, overflow_slot});
    sent_ = 0;
  }

  void end_step() {
    const std::lock_guard lock(mutex_);
    marks_.end_step();
  }

  void clear() { group_.stream().for_each_tile(segments_.size(), ClearGradients{segments()}); }

 private:
  [[nodiscard]] Stream& communication() noexcept { return group_.channel().communication(); }

  [[nodiscard]] std::size_t wire_bytes() const {
    std::size_t largest = 0;
    for (const auto& bucket : layout_.buckets) largest = std::max(largest, bucket.flat_size);
    return layout_.wire_type == layout_.gradient_type ? 0 : largest * size_of(layout_.wire_type);
  }

  Buffer<Segment, Device> place() {
    require_same(group_, "the model", layout_.describe(), where_);
    layout_.place(arena_.data());
    return upload(group_, layout_.segments);
  }

  void follow(Stream& writer) {
    writer.record(written_);
    communication().wait(written_);
  }

  /// Sends the buckets that hold only slots below `complete`.
  void send_below(std::size_t complete, bool must_follow = true) {
    for (; sent_ < layout_.buckets.size() && layout_.segments[layout_.buckets[sent_].last - 1].slot < complete;
         ++sent_) {
      if (std::exchange(must_follow, false)) follow(group_.stream());
      send(layout_.buckets[sent_], ranges_[sent_]);
    }
  }

  void send(const Layout::Bucket& bucket, const std::vector<Range>& ranges) {
    Stream& stream = communication();
    const std::size_t tiles = bucket.last - bucket.first;
    Collective collective{{.operation = Operation::all_reduce,
                           .type = layout_.wire_type,
                           .op = wire_op_,
                           .purpose = "a gradient bucket",
                           .where = where_}};
    if (wire_.size() == 0) {
      for (const Range& range : ranges) collective.call.count += range.count;
      collective.ranges = ranges;
      group_.channel().enqueue(collective, stream);
    } else {
      const AnyPointer wire(wire_.data(), layout_.wire_type);
      collective.call.count = bucket.flat_size;
      collective.send = collective.receive = wire.address;
      stream.for_each_tile(tiles, CastWire{segments(bucket.first), wire, 1, true});
      group_.channel().enqueue(collective, stream);
      stream.for_each_tile(tiles, CastWire{segments(bucket.first), wire, decode_factor_, false});
    }
    stream.reduce_tiles(tiles, SquareGradients{segments(bucket.first), unscale_}, squares_.data() + bucket.first);
  }

  ProcessGroup<B>& group_;
  Where where_;
  Layout layout_;
  Marks marks_;
  Buffer<std::byte, Device> arena_;
  Buffer<std::byte, Device> wire_;  // One bucket's worth is enough, as buckets follow one another on one stream.
  Buffer<Segment, Device> segments_;
  Buffer<double, Device> squares_;  // By segment.
  std::vector<std::vector<Range>> ranges_;
  typename Device::Event written_;
  ReduceOp wire_op_ = ReduceOp::sum;
  float decode_factor_ = 1;
  float gain_ = 1;
  const float* unscale_ = nullptr;
  std::mutex mutex_;
  std::size_t sent_ = 0;
  StreamGuard<B> guard_;
};

}  // namespace accel::detail
