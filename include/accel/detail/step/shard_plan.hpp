/// @file
/// Which rank updates which segments, and where each segment is in its bucket's buffer. Pure host code, run once.
///
/// Every bucket is cut into one run of whole segments for each rank, so sharding changes no arithmetic. Each cut makes
/// up for the rounding of the earlier ones, which keeps a rank's total within about one segment of 1/N.
#pragma once

#include <accel/detail/step/bucket_plan.hpp>
#include <accel/detail/step/state.hpp>
#include <accel/train/shard.hpp>

#include <algorithm>
#include <cstddef>
#include <vector>

namespace accel::detail {

/// Gives each segment of a bucket its owner, and its places in that owner's part of the wire and of the state. `total`
/// is the size of the buckets up to this one. Returns the first segment of each part, and the bucket's end.
inline std::vector<std::size_t> cut_bucket(BucketPlan& plan, BucketPlan::Bucket& bucket, std::size_t total,
                                           std::vector<std::size_t>& assigned) {
  const auto room = [](std::size_t size) { return round_up(size, BucketPlan::alignment); };
  const std::size_t flags = plan.fixed_point() ? 2 : 0;
  const std::size_t parts = assigned.size();
  std::vector<std::size_t> edges{bucket.first};
  std::size_t assigned_so_far = 0;  // To the ranks up to this one, over all buckets.
  for (std::size_t part = 0, s = bucket.first; part < parts; ++part) {
    const std::size_t due = part_begin(total, parts, part + 1);
    const auto takes = [&](const Segment& segment) {
      if (bucket.root) return part == *bucket.root;
      return part + 1 == parts || assigned_so_far + assigned[part] + room(segment.size) / 2 <= due;
    };
    std::size_t on_wire = 0;
    for (; s < bucket.last && takes(plan.segments[s]); ++s) {
      Segment& segment = plan.segments[s];
      segment.state = assigned[part];
      segment.wire = on_wire;
      assigned[part] += room(segment.size);
      on_wire += room(segment.size + flags);
    }
    assigned_so_far += assigned[part];
    bucket.part_size = std::max(bucket.part_size, on_wire);
    edges.push_back(s);
  }
  return edges;
}

/// Sets each segment's offsets on the wire and in the optimizer's state, and returns shard `mine` of `parts`.
inline Shard cut_shards(BucketPlan& plan, std::size_t mine, std::size_t parts) {
  Shard shard;
  std::vector<std::size_t> assigned(parts);
  std::size_t total = 0;
  for (BucketPlan::Bucket& bucket : plan.buckets) {
    const std::vector<std::size_t> edges = cut_bucket(plan, bucket, total += bucket.flat_size, assigned);
    const std::size_t stride = bucket.root ? 0 : bucket.part_size;
    for (std::size_t part = 0; part < parts; ++part) {
      for (std::size_t s = edges[part]; s < edges[part + 1]; ++s) plan.segments[s].wire += part * stride;
    }
    bucket.own_first = edges[mine];
    bucket.own_last = edges[mine + 1];
    bucket.wire_size = (parts - 1) * stride + bucket.part_size;
    bucket.own_wire = mine * stride;
    bucket.own_size = bucket.owned() == 0 ? 0 : bucket.part_size;

    for (std::size_t s = bucket.own_first; s < bucket.own_last; ++s) {
      const Segment& segment = plan.segments[s];
      BucketPlan::GradientInfo& info = plan.gradients[segment.tensor];
      if (info.own_size == 0) info.own_state = segment.state;
      info.own_size += segment.size;
      const Slice slice{info.parameter, segment.offset, segment.size, segment.state};
      Slice* last = shard.slices.empty() ? nullptr : &shard.slices.back();
      if (last != nullptr && last->parameter == slice.parameter && last->offset + last->count == slice.offset) {
        last->count += slice.count;
      } else {
        shard.slices.push_back(slice);
      }
    }
  }
  shard.state_size = assigned[mine];
  return shard;
}

/// Adds an array of `shard.state_size` elements to `state`, as one tensor for each trained parameter, or for
/// each gradient that `only` has.
inline void list_by_parameter(State& state, const std::string& prefix, const BucketPlan& plan, const Shard& shard,
                              AnyPointer data, bool on_host, const std::vector<bool>& only = {}) {
  const std::size_t width = size_of(data.type);
  std::vector<std::vector<Piece>> pieces(plan.parameters.size());
  for (const Slice& slice : shard.slices) {
    pieces[slice.parameter].push_back({slice.offset * width, slice.count * width, (data + slice.state).address});
  }
  for (std::size_t p = 0; p < pieces.size(); ++p) {
    const Parameter& parameter = plan.parameters[p];
    if (plan.tied_to[p] != p || parameter.frozen || (!only.empty() && !only[plan.gradient_of[p]])) continue;
    state.push_back(
        {{prefix + parameter.name, parameter.shape, data.type}, std::move(pieces[p]), on_host, plan.sharded});
    state.back().strides = parameter.strides;
  }
}

}  // namespace accel::detail
