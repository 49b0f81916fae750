/// @file
/// Reduces one bucket on the communication stream, in one of three ways: in place; through a buffer, to send 16-bit
/// values or equal shards; or as fixed-point sums. Afterwards the segments that this rank owns hold the result.
#pragma once

#include <accel/detail/comm/executor.hpp>
#include <accel/detail/kernels/fixed_point.hpp>
#include <accel/detail/kernels/gradients.hpp>
#include <accel/detail/step/bucket_plan.hpp>
#include <accel/detail/step/bucket_ranges.hpp>
#include <accel/device/buffer.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace accel::detail {

/// Device addresses of the loss scale and its inverse.
struct ScaleAt {
  const float* scale = nullptr;
  const float* unscale = nullptr;
};

template <Backend B>
class BucketExchange {
 public:
  /// A collective call. `op` is sum or mean.
  BucketExchange(ProcessGroup<B>& group, const BucketPlan& plan, const Segment* table, ReduceOp op,
                 const Caller& caller)
      : group_(group),
        plan_(plan),
        table_(table),
        caller_(caller),
        in_place_(plan.wire_type == plan.gradient_type && (!plan.sharded || TakesParts<B>)),
        buffer_(group.template make_buffer<std::byte>(place_buckets() * size_of(plan.wire_type), caller)) {
    follow_plan(caller);
    // A sum can overflow f16 when every rank's value fits, and a backend's mean rounds 1/N to the wire's type.
    const bool casts = plan.wire_type != plan.gradient_type;
    const auto ranks = static_cast<float>(group.size());
    op_ = plan.wire_type == DataType::f16 ? ReduceOp::mean : casts ? ReduceOp::sum : op;
    (casts ? decode_factor_ : gain_) = op_ == op ? 1 : op == ReduceOp::sum ? ranks : 1 / ranks;
  }

  /// A collective call, which finds the memory that is reduced in place.
  void follow_plan(const Caller& caller) {
    if (in_place_ && plan_.sharded) {
      const auto locate = [&](const Segment& segment) { return AnyPointer(segment.gradient, plan_.gradient_type); };
      parts_.resize(plan_.buckets.size());
      for (std::size_t b = 0; b < parts_.size(); ++b) {
        parts_[b] = parts_of(plan_, b, static_cast<std::size_t>(group_.size()), locate);
      }
    } else if (in_place_) {
      ranges_ = bucket_ranges(group_, plan_, caller);
    }
  }

  /// What the arena must be multiplied by to give what `op` asked for. Only f16 storage makes it other than 1.
  [[nodiscard]] float gain() const noexcept { return gain_; }

  /// Moves a bucket's gradients into the fixed-point sums.
  void accumulate(std::size_t b, const ScaleAt& at) {
    const BucketPlan::Bucket& bucket = plan_.buckets[b];
    drop_old_sums(b);
    stream().for_each_tile(bucket.last - bucket.first, EncodeFixed{segments(bucket.first), sums(b), at.unscale});
  }

  void reduce(std::size_t b, const ScaleAt& at) {
    const BucketPlan::Bucket& bucket = plan_.buckets[b];
    const std::size_t owned = bucket.owned();
    if (has_parts()) {
      exchange_in_place(b);
      stream().for_each_tile(bucket.own_first - bucket.first, ClearGradients{segments(bucket.first)});
      stream().for_each_tile(bucket.last - bucket.own_last, ClearGradients{segments(bucket.own_last)});
    } else if (in_place_) {
      exchange(ranges_[b]);
    } else if (plan_.fixed_point()) {
      accumulate(b, at);
      exchange(b, place(b));
      stream().for_each_tile(owned, DecodeFixed{segments(bucket.own_first), sums(b), at.scale});
      sums_are_old_[b] = true;
    } else {
      stream().for_each_tile(bucket.last - bucket.first,
                             PackGradients{segments(bucket.first), place(b), bucket.own_first - bucket.first, owned});
      exchange(b, place(b));
      stream().for_each_tile(owned, UnpackGradients{segments(bucket.own_first), place(b), decode_factor_});
    }
  }

  /// Makes a bucket's collective on zeros, in `spare` and not in the gradients, and waits. `result` is a table like the
  /// plan's that the host can write, and the segments that this rank owns get the result.
  void reduce_zeros(std::size_t b, void* spare, Segment* result) {
    const BucketPlan::Bucket& bucket = plan_.buckets[b];
    const AnyPointer wire(spare, plan_.wire_type);
    stream().zero(spare, bucket.wire_size * size_of(wire.type));
    Parts parts;
    std::vector<Range> ranges;
    if (has_parts()) {
      parts = parts_in(b, wire);
      exchange(b, parts);
    } else if (in_place_) {
      ranges =
          ranges_in(wire, ranges_[b], {result + bucket.first, result + bucket.last}, &plan_.segments[bucket.first]);
      exchange(ranges);
    } else {
      exchange(b, wire);
    }
    stream().for_each_tile(bucket.owned(),
                           UnpackGradients{{result + bucket.own_first, plan_.gradient_type}, wire, decode_factor_});
    group_.synchronize(stream());
  }

  /// The same for fixed-point sums, which need no other memory: they take part as they are.
  void reduce_sums(std::size_t b) {
    drop_old_sums(b);
    exchange(b, place(b));
  }

  /// Lets reduced fixed-point sums be reduced again, by keeping each on one rank. `decoded` gradients are cleared.
  void reopen_sums(std::size_t b, bool decoded) {
    const BucketPlan::Bucket& bucket = plan_.buckets[b];
    const std::size_t first = bucket.own_wire;
    const std::size_t last = first + (plan_.sharded || group_.is_main() ? bucket.own_size : 0);
    stream().zero(sums(b), first * sizeof(std::uint64_t));
    stream().zero(sums(b) + last, (bucket.wire_size - last) * sizeof(std::uint64_t));
    sums_are_old_[b] = false;
    if (decoded) stream().for_each_tile(bucket.owned(), ClearGradients{segments(bucket.own_first)});
  }

  // The parts of a reduction, for ShardedGradients.

  [[nodiscard]] bool has_parts() const noexcept { return !parts_.empty(); }
  [[nodiscard]] float decode_factor() const noexcept { return decode_factor_; }
  [[nodiscard]] AnyPointer place(std::size_t b) { return AnyPointer(buffer_.data(), plan_.wire_type) + starts_[b]; }
  [[nodiscard]] std::uint64_t* sums(std::size_t b) { return static_cast<std::uint64_t*>(place(b).address); }

  [[nodiscard]] Parts parts_in(std::size_t b, AnyPointer wire) const {
    return parts_of(plan_, b, parts_[b].size(), [&](const Segment& segment) { return wire + segment.wire; });
  }

  void exchange(std::size_t b, AnyPointer wire) {
    const BucketPlan::Bucket& bucket = plan_.buckets[b];
    const Operation operation = bucket.root     ? Operation::reduce
                                : plan_.sharded ? Operation::reduce_scatter
                                                : Operation::all_reduce;
    Collective collective{call(operation, bucket.part_size), wire.address, (wire + bucket.own_wire).address};
    collective.call.root = static_cast<int>(bucket.root.value_or(0));
    if (bucket.root && bucket.owned() == 0) collective.receive = nullptr;
    group_.executor().enqueue(collective, stream());
  }

  void exchange(std::size_t b, const Parts& parts) {
    group_.executor().enqueue({.call = call(Operation::reduce_scatter, plan_.buckets[b].part_size), .parts = &parts},
                              stream());
  }

  void exchange_in_place(std::size_t b) { exchange(b, parts_[b]); }

 private:
  /// Buckets follow one another on one stream, so they can share a place. Sums that last the whole step cannot.
  std::size_t place_buckets() {
    std::size_t size = 0;
    for (const BucketPlan::Bucket& bucket : plan_.buckets) {
      if (plan_.in_slot(bucket) || !(in_place_ || plan_.fixed_point())) size = std::max(size, bucket.wire_size);
    }
    for (const BucketPlan::Bucket& bucket : plan_.buckets) {
      const bool lasts = plan_.fixed_point() && !plan_.in_slot(bucket);
      starts_.push_back(lasts ? std::exchange(size, size + bucket.wire_size) : 0);
    }
    return size;
  }

  [[nodiscard]] auto& stream() noexcept { return group_.executor().streams().communication(); }
  [[nodiscard]] Segments segments(std::size_t first) const noexcept { return {table_ + first, plan_.gradient_type}; }

  [[nodiscard]] Call call(Operation operation, std::size_t count) const noexcept {
    return {.operation = operation,
            .type = plan_.wire_type,
            .op = op_,
            .count = count,
            .purpose = "a gradient bucket",
            .caller = caller_};
  }

  /// A step's sums stay until the next step needs their place, as `reopen_sums` may want them.
  void drop_old_sums(std::size_t b) {
    if (sums_are_old_[b]) stream().zero(sums(b), plan_.buckets[b].wire_size * sizeof(std::uint64_t));
    sums_are_old_[b] = false;
  }

  void exchange(const std::vector<Range>& ranges) {
    Collective collective{call(Operation::all_reduce, 0), nullptr, nullptr, ranges};
    for (const Range& range : ranges) collective.call.count += range.count;
    group_.executor().enqueue(collective, stream());
  }

  ProcessGroup<B>& group_;
  const BucketPlan& plan_;
  const Segment* table_;  // In device memory.
  Caller caller_;
  bool in_place_;
  std::vector<std::size_t> starts_;  // Of each bucket in the buffer.
  Buffer<std::byte, typename B::Device> buffer_;
  std::vector<std::vector<Range>> ranges_;
  std::vector<Parts> parts_;  // By bucket, if shards are reduced in place.
  std::vector<bool> sums_are_old_ = std::vector<bool>(plan_.buckets.size());
  ReduceOp op_ = ReduceOp::sum;
  float decode_factor_ = 1;
  float gain_ = 1;
};

}  // namespace accel::detail
