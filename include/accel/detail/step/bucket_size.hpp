/// @file
/// The automatic bucket size. Small buckets pay a collective's latency often, and the last bucket cannot overlap the
/// backward pass, so with `total` bytes in buckets of `size` a step costs about `(total / size + 1) * time(size)`.
/// That is least near the root of total * latency * bandwidth. The times are measured, as no one line fits them all.
#pragma once

#include <accel/detail/base/clock.hpp>
#include <accel/detail/base/log.hpp>
#include <accel/detail/comm/executor.hpp>
#include <accel/detail/step/bucket_plan.hpp>

#include <algorithm>
#include <cstddef>
#include <vector>

namespace accel::detail {

/// Tries powers of two up to `most`, until the cost has risen twice or a call is so long that no latency matters.
template <class SecondsFor>
std::size_t cheapest_bucket(std::size_t total, std::size_t most, const SecondsFor& seconds_for) {
  std::size_t best = std::size_t{256} << 10U;
  double least = 0;
  for (std::size_t size = best; size <= std::min({most, 4 * best, std::size_t{1} << 30U}); size *= 2) {
    const double seconds = seconds_for(size);
    const double cost = (static_cast<double>(total) / static_cast<double>(size) + 1) * seconds;
    if (size == best || cost < least) {
      best = size;
      least = cost;
    }
    if (seconds > 0.05) break;
  }
  return best;
}

/// A collective call. The slowest rank's times count, so all ranks get the same size.
template <Backend B>
std::size_t measure_bucket_bytes(ProcessGroup<B>& group, const BucketPlan& plan, const Caller& caller) {
  std::vector<std::size_t> in_unit(plan.units.size() + 1);  // No bucket is larger than its unit.
  std::size_t total = 0;
  for (const BucketPlan::Bucket& bucket : plan.buckets) {
    in_unit[std::min(bucket.unit, plan.units.size())] += bucket.flat_size * size_of(plan.wire_type);
    total += bucket.flat_size * size_of(plan.wire_type);
  }
  const auto seconds_for = [&](std::size_t bytes) {
    auto zeros = group.template make_buffer<float>(bytes / sizeof(float), caller);
    std::vector<double> times(5);  // The least leaves out the first call's set-up, and other programs.
    for (double& time : times) {
      const double start = now();
      group.all_reduce(zeros, ReduceOp::sum, caller);
      time = now() - start;
    }
    group.all_reduce(times, ReduceOp::max, caller);
    return *std::min_element(times.begin(), times.end());
  };
  const std::size_t most = std::min(total / 2, *std::max_element(in_unit.begin(), in_unit.end()));
  const std::size_t bytes = cheapest_bucket(total, most, seconds_for);
  if (group.is_main())
    notice("buckets of up to ", bytes >> 10U, " KiB suit these ", group.size(), " ranks and this model");
  return bytes;
}

}  // namespace accel::detail
