/// @file
/// The memory of each bucket as few contiguous ranges, so that gradients are reduced in place. Frozen gradients
/// are left out, since a model may write them at any time.
#pragma once

#include <accel/detail/comm/executor.hpp>
#include <accel/detail/step/bucket_plan.hpp>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace accel::detail {

/// A collective call: neighbours in memory are merged only if they are neighbours on every rank, as all ranks must
/// cut a bucket alike.
template <class B>
std::vector<std::vector<Range>> bucket_ranges(ProcessGroup<B>& group, const BucketPlan& plan, const Caller& caller) {
  struct Piece {
    Range range;
    std::size_t bucket;
  };
  const auto end_of = [&](const Range& range) {
    return (AnyPointer(range.data, plan.gradient_type) + range.count).address;
  };

  std::vector<Piece> pieces;  // What one gradient has in one bucket.
  for (std::size_t b = 0; b < plan.buckets.size(); ++b) {
    for (std::size_t s = plan.buckets[b].first; s < plan.buckets[b].last; ++s) {
      const Segment& segment = plan.segments[s];
      if (segment.size == 0) continue;
      if (s == plan.buckets[b].first || segment.offset == 0) pieces.push_back({{segment.gradient, 0}, b});
      // The arena's padding is always zero, and sending it keeps the bucket in one piece.
      const bool padded = plan.in_arena(plan.gradients[segment.tensor]);
      pieces.back().range.count += padded ? round_up(segment.size, BucketPlan::alignment) : segment.size;
    }
  }

  std::vector<std::uint8_t> touches(2 * pieces.size());  // Whether a piece directly follows, or precedes, the last.
  for (std::size_t i = 1; i < pieces.size(); ++i) {
    if (pieces[i].bucket != pieces[i - 1].bucket) continue;
    touches[2 * i] = end_of(pieces[i - 1].range) == pieces[i].range.data ? 1 : 0;
    touches[2 * i + 1] = end_of(pieces[i].range) == pieces[i - 1].range.data ? 1 : 0;
  }
  group.all_reduce(touches, ReduceOp::min, caller);

  std::vector<std::vector<Range>> ranges(plan.buckets.size());
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    std::vector<Range>& list = ranges[pieces[i].bucket];
    if (touches[2 * i] == 0 && touches[2 * i + 1] == 0) list.push_back({pieces[i].range.data, 0});
    if (touches[2 * i + 1] != 0) list.back().data = pieces[i].range.data;
    list.back().count += pieces[i].range.count;
  }
  return ranges;
}

/// Ranges of the same sizes, end to end in `wire`. `copies` of the bucket's `segments` get their offsets there.
inline std::vector<Range> ranges_in(AnyPointer wire, const std::vector<Range>& ranges, std::span<Segment> copies,
                                    const Segment* segments) {
  std::vector<Range> moved;
  std::size_t start = 0;
  std::size_t s = 0;
  for (const Range& range : ranges) {
    for (; s < copies.size(); ++s) {
      if (segments[s].size == 0) continue;
      const std::size_t bytes =
          reinterpret_cast<std::uintptr_t>(segments[s].gradient) - reinterpret_cast<std::uintptr_t>(range.data);
      if (bytes / size_of(wire.type) >= range.count) break;
      copies[s].wire = start + bytes / size_of(wire.type);
    }
    moved.push_back({(wire + start).address, range.count});
    start += range.count;
  }
  return moved;
}

/// Where the segments of each rank are, in a bucket of a sharded plan. `locate(segment)` gives an AnyPointer.
template <class Locate>
Parts parts_of(const BucketPlan& plan, std::size_t b, std::size_t ranks, const Locate& locate) {
  Parts parts(ranks);
  for (std::size_t s = plan.buckets[b].first; s < plan.buckets[b].last; ++s) {
    const Segment& segment = plan.segments[s];
    if (segment.size > 0) append_range(parts[plan.buckets[b].owner_of(segment)], locate(segment), segment.size);
  }
  return parts;
}

}  // namespace accel::detail
