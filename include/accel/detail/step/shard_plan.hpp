/// @file
/// Which rank updates which segments, and where each segment lies on the wire. Pure host code, run once.
///
/// Every bucket is cut into one run of whole segments for each rank, so sharding changes no arithmetic. Each cut makes
/// up for the rounding of the earlier ones, which keeps a rank's total within about one segment of 1/N.
#pragma once

#include <accel/detail/step/bucket_plan.hpp>
#include <accel/train/shard.hpp>

#include <algorithm>
#include <cstddef>
#include <vector>

namespace accel::detail {

/// Fills in the layout's places on the wire and in the state, for part `mine` of `parts`.
inline Shard cut_shards(BucketPlan& plan, std::size_t mine, std::size_t parts) {
  const auto room = [](std::size_t size) { return round_up(size, BucketPlan::alignment); };
  const std::size_t flag = plan.fixed_point() ? 1 : 0;
  Shard shard;
  std::vector<std::size_t> dealt(parts);
  std::size_t total = 0;
  for (BucketPlan::Bucket& bucket : plan.buckets) {
    total += bucket.flat_size;
    std::vector<std::size_t> edges{bucket.first};
    std::size_t part_size = 0;
    std::size_t dealt_so_far = 0;  // To the ranks up to this one, over all buckets.
    for (std::size_t part = 0, s = bucket.first; part < parts; ++part) {
      const std::size_t due = part_begin(total, parts, part + 1);
      std::size_t on_wire = 0;
      for (; s < bucket.last; ++s) {
        Segment& segment = plan.segments[s];
        if (part + 1 < parts && dealt_so_far + dealt[part] + room(segment.size) / 2 > due) break;
        segment.state = dealt[part];
        segment.wire = on_wire;
        dealt[part] += room(segment.size);
        on_wire += room(segment.size + flag);
      }
      dealt_so_far += dealt[part];
      part_size = std::max(part_size, on_wire);
      edges.push_back(s);
    }
    for (std::size_t part = 0; part < parts; ++part) {
      for (std::size_t s = edges[part]; s < edges[part + 1]; ++s) plan.segments[s].wire += part * part_size;
    }
    bucket.own_first = edges[mine];
    bucket.own_last = edges[mine + 1];
    bucket.wire_size = parts * part_size;

    for (std::size_t s = bucket.own_first; s < bucket.own_last; ++s) {
      const Segment& segment = plan.segments[s];
      const Slice slice{plan.gradients[segment.tensor].parameter, segment.offset, segment.size, segment.state};
      Slice* last = shard.slices.empty() ? nullptr : &shard.slices.back();
      if (last != nullptr && last->parameter == slice.parameter && last->offset + last->count == slice.offset) {
        last->count += slice.count;
      } else {
        shard.slices.push_back(slice);
      }
    }
  }
  shard.state_size = dealt[mine];
  return shard;
}

}  // namespace accel::detail
