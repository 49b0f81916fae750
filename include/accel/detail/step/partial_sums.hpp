/// @file
/// What is kept of buckets that had to go before every rank had its gradients. A rank without them sends zeros, and its
/// own memory, which the program may still be writing, is left alone. At the step's end those buckets go again with
/// what was missing, and the two results are added. This is rare, so the first result waits in host memory.
#pragma once

#include <accel/detail/step/bucket_exchange.hpp>

#include <algorithm>
#include <cstddef>

namespace accel::detail {

/// Make it and destroy it while the communication stream is idle.
template <Backend B>
class PartialSums {
  using Device = typename B::Device;

 public:
  PartialSums(ProcessGroup<B>& group, const BucketPlan& plan, BucketExchange<B>& exchange, const Segment* gradients)
      : stream_(group.executor().streams().communication()),
        plan_(plan),
        exchange_(exchange),
        gradients_(gradients),
        table_(group.device(), plan.segments.size()),
        sums_(group.device(), plan.fixed_point() ? 0 : owned_size() * size_of(plan.gradient_type)),
        spare_(group.device(), plan.fixed_point() ? 0 : plan.largest_wire_size() * size_of(plan.wire_type)) {
    std::copy(plan.segments.begin(), plan.segments.end(), table_.data());
    for (const BucketPlan::Bucket& bucket : plan.buckets) {
      for (std::size_t s = bucket.own_first; s < bucket.own_last && !plan.fixed_point(); ++s) {
        table_.data()[s].gradient = (AnyPointer(sums_.data(), plan.gradient_type) + plan.segments[s].state).address;
      }
    }
  }

  /// A collective call, for a bucket that this rank has not filled.
  void send_nothing(std::size_t b) {
    if (!plan_.fixed_point()) return exchange_.reduce_zeros(b, spare_.data(), table_.data());
    exchange_.reduce_sums(b);
    exchange_.reopen_sums(b, false);
  }

  /// For a bucket that this rank has sent, and another had not filled.
  void set_aside(std::size_t b) {
    plan_.fixed_point() ? exchange_.reopen_sums(b, true) : move(b, gradients_, table_.data());
  }

  /// After the bucket has gone again.
  void add_back(std::size_t b) {
    if (!plan_.fixed_point()) move(b, table_.data(), gradients_);
  }

 private:
  [[nodiscard]] std::size_t owned_size() const {
    std::size_t size = 0;
    for (const BucketPlan::Bucket& bucket : plan_.buckets) {
      if (bucket.own_first == bucket.own_last) continue;
      size = plan_.segments[bucket.own_last - 1].state + plan_.segments[bucket.own_last - 1].size;
    }
    return size;
  }

  void move(std::size_t b, const Segment* from, const Segment* to) {
    const BucketPlan::Bucket& bucket = plan_.buckets[b];
    stream_.for_each_tile(bucket.owned(), MoveGradients{{from + bucket.own_first, plan_.gradient_type},
                                                        {to + bucket.own_first, plan_.gradient_type}});
  }

  typename Device::Stream& stream_;
  const BucketPlan& plan_;
  BucketExchange<B>& exchange_;
  const Segment* gradients_;
  PinnedBuffer<Segment, Device> table_;  // The plan's segments, pointing into sums_.
  PinnedBuffer<std::byte, Device> sums_;
  Buffer<std::byte, Device> spare_;
};

}  // namespace accel::detail
