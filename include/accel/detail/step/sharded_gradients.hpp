/// @file
/// The gradients of units, when they are sharded. A backward pass writes a unit's into a slot, and from there they are
/// reduced and added to their owners' shards, after which the slot is zero again. A rank that has not written them
/// sends zeros, so a unit may be reduced any number of times in a step. All runs on the communication stream.
#pragma once

#include <accel/detail/step/bucket_exchange.hpp>
#include <accel/detail/step/upload.hpp>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace accel::detail {

template <Backend B>
class ShardedGradients {
  using Device = typename B::Device;
  using Bucket = BucketPlan::Bucket;

 public:
  /// `reduced` is the device's table of `reduced_segments(plan)`.
  ShardedGradients(ProcessGroup<B>& group, const BucketPlan& plan, BucketExchange<B>& exchange, const Segment* reduced)
      : group_(group),
        plan_(plan),
        exchange_(exchange),
        reduced_(reduced),
        written_(upload(group, plan.segments)),
        sums_(group.device(), place_sums()) {
    follow_plan();
  }

  /// On idle streams, when the plan's frozen gradients have changed.
  void follow_plan() {
    group_.copy(plan_.segments, written_);
    zeros_.resize(exchange_.has_parts() ? plan_.buckets.size() : 0);
    for (std::size_t b = 0; b < zeros_.size(); ++b) {
      if (plan_.in_slot(plan_.buckets[b])) zeros_[b] = exchange_.parts_in(b, exchange_.place(b));
    }
  }

  /// A collective call. `written` says whether the slot has this rank's gradients of the bucket.
  void reduce(std::size_t b, bool written, const ScaleAt& at) {
    if (plan_.fixed_point()) return add_exactly(b, written, at);
    const Bucket& bucket = plan_.buckets[b];
    const std::size_t size = bucket.last - bucket.first;
    if (written && exchange_.has_parts()) {
      exchange_.exchange_in_place(b);
      return stream().for_each_tile(bucket.owned(), MoveGradients{slot(bucket.own_first), shard(bucket)});
    }
    const AnyPointer wire = exchange_.place(b);
    written ? stream().for_each_tile(size, PackGradients{slot(bucket.first), wire, 0, size}) : clear_wire(b);
    exchange_.has_parts() ? exchange_.exchange(b, zeros_[b]) : exchange_.exchange(b, wire);
    stream().for_each_tile(bucket.owned(), AddGradients{shard(bucket), wire, exchange_.decode_factor()});
  }

  /// All of it, since a model may have written frozen gradients too.
  void clear_slot(std::size_t unit) {
    const BucketPlan::UnitInfo& info = plan_.units[unit];
    stream().zero(info.gradients.address, info.gradient_size * size_of(plan_.gradient_type));
  }

  /// At the step's end. Afterwards the shard has the bucket's result.
  void complete(std::size_t b, const ScaleAt& at) {
    if (!plan_.fixed_point()) return;
    const Bucket& bucket = plan_.buckets[b];
    stream().copy(own_part(b), sums(b), own_bytes(bucket));
    stream().zero(sums(b), own_bytes(bucket));
    stream().for_each_tile(bucket.owned(), DecodeFixed{shard(bucket), exchange_.sums(b), at.scale});
  }

 private:
  /// The owner sends the step's sums so far along with this pass's, and keeps the result.
  void add_exactly(std::size_t b, bool written, const ScaleAt& at) {
    const Bucket& bucket = plan_.buckets[b];
    clear_wire(b);
    stream().copy(own_part(b), sums(b), own_bytes(bucket));
    if (written)
      stream().for_each_tile(bucket.last - bucket.first,
                             EncodeFixed{slot(bucket.first), exchange_.sums(b), at.unscale});
    exchange_.exchange(b, exchange_.place(b));
    stream().copy(sums(b), own_part(b), own_bytes(bucket));
  }

  std::size_t place_sums() {
    std::size_t bytes = 0;
    for (const Bucket& bucket : plan_.buckets) {
      starts_.push_back(bytes);
      if (plan_.fixed_point() && plan_.in_slot(bucket)) bytes += own_bytes(bucket);
    }
    return bytes;
  }

  void clear_wire(std::size_t b) {
    stream().zero(exchange_.place(b).address, plan_.buckets[b].wire_size * size_of(plan_.wire_type));
  }

  [[nodiscard]] auto& stream() noexcept { return group_.executor().streams().communication(); }
  [[nodiscard]] Segments slot(std::size_t first) const { return {written_.data() + first, plan_.gradient_type}; }
  [[nodiscard]] Segments shard(const Bucket& bucket) const {
    return {reduced_ + bucket.own_first, plan_.gradient_type};
  }
  [[nodiscard]] std::byte* sums(std::size_t b) { return sums_.data() + starts_[b]; }
  [[nodiscard]] std::uint64_t* own_part(std::size_t b) { return exchange_.sums(b) + plan_.buckets[b].own_wire; }
  [[nodiscard]] static std::size_t own_bytes(const Bucket& bucket) { return bucket.own_size * sizeof(std::uint64_t); }

  ProcessGroup<B>& group_;
  const BucketPlan& plan_;
  BucketExchange<B>& exchange_;
  const Segment* reduced_;
  Buffer<Segment, Device> written_;
  std::vector<std::size_t> starts_;  // Of each bucket in sums_.
  Buffer<std::byte, Device> sums_;   // In reproducible mode, this rank's part of the step's fixed-point sums.
  std::vector<Parts> zeros_;         // By bucket: its parts in the wire buffer.
};

}  // namespace accel::detail
