/// @file
/// Lays out the gradients for which the program gave no memory. When gradients are sharded, units take turns in the
/// slots, and each of their tensors also has room for this rank's part. Pure host code, run once.
#pragma once

#include <accel/detail/step/bucket_plan.hpp>

#include <cstddef>
#include <utility>
#include <vector>

namespace accel::detail {

/// Gives a plan whose shards are cut its gradients' addresses in `arena`, and returns the elements that it needs.
/// With a null arena it only counts.
inline std::size_t place_gradients(BucketPlan& plan, void* arena) {
  const AnyPointer base(arena, plan.gradient_type);
  const auto take = [&](std::size_t& used, std::size_t size) {
    return base + std::exchange(used, used + round_up(size, BucketPlan::alignment));
  };
  const auto unit_of = [&](const BucketPlan::GradientInfo& info) {
    return plan.gradient_slots > 0 ? plan.unit_of[info.parameter] : no_unit;
  };
  std::vector<std::size_t> in_unit(plan.units.size());
  for (const BucketPlan::GradientInfo& info : plan.gradients) {
    if (unit_of(info) != no_unit) (void)take(in_unit[unit_of(info)], info.size);
  }
  for (std::size_t u = 0; u < in_unit.size(); ++u) plan.units[u].gradient_size = in_unit[u];
  std::size_t used = place_in_slots(in_unit, plan.gradient_slots);
  for (std::size_t u = 0; u < in_unit.size(); ++u) plan.units[u].gradients = base + in_unit[u];
  for (BucketPlan::GradientInfo& info : plan.gradients) {
    const std::size_t unit = unit_of(info);
    if (plan.in_arena(info)) info.gradient = take(unit == no_unit ? used : in_unit[unit], info.size);
  }
  // Shards differ in size from rank to rank. They come last, so that all else has the same place on every rank.
  for (BucketPlan::GradientInfo& info : plan.gradients) {
    if (unit_of(info) != no_unit) info.shard = take(used, info.own_size);
  }
  for (Segment& segment : plan.segments) {
    segment.gradient = (plan.gradients[segment.tensor].gradient + segment.offset).address;
  }
  return used;
}

/// Where the reduced gradient is of what this rank owns at `offset` of a tensor, whose state is at `state`.
inline AnyPointer reduced_gradient(const BucketPlan::GradientInfo& info, std::size_t offset, std::size_t state) {
  return info.shard ? info.shard + (state - info.own_state) : info.gradient + offset;
}

/// The segments as they are after the reduction. Those that only passed through a slot are empty.
inline std::vector<Segment> reduced_segments(const BucketPlan& plan) {
  std::vector<Segment> segments = plan.segments;
  for (const BucketPlan::Bucket& bucket : plan.buckets) {
    for (std::size_t s = bucket.first; s < bucket.last && plan.in_slot(bucket); ++s) {
      Segment& one = segments[s];
      if (s - bucket.own_first < bucket.owned()) {
        one.gradient = reduced_gradient(plan.gradients[one.tensor], one.offset, one.state).address;
      } else {
        one.size = 0;
      }
    }
  }
  return segments;
}

}  // namespace accel::detail
