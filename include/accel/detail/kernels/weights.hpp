/// @file
/// The passes that copy weights, for host and device: to their 16-bit working copies, and between shards.
#pragma once

#include <accel/detail/kernels/gradients.hpp>

#include <cstddef>

namespace accel::detail {

/// The weights that a gradient belongs to.
struct WeightInfo {
  AnyPointer weights;
  AnyPointer working_copy;
  float weight_decay;  ///< Negative for the optimizer's own.
  float lr_scale;
};

struct RefreshCopies {
  const Segment* segments;
  const WeightInfo* targets;

  ACCEL_HOST_DEVICE CastTile operator()(std::size_t s) const {
    const Segment& segment = segments[s];
    const WeightInfo& target = targets[segment.tensor];
    return {segment.size, target.weights + segment.offset, target.working_copy + segment.offset, 1};
  }
};

/// Does no arithmetic, which could flush a tiny weight to zero on the receiving ranks alone.
struct CopyTile {
  std::size_t size;
  AnyPointer from;
  AnyPointer to;
  AnyPointer also_to;

  ACCEL_ANY_LANES void operator()(Lanes lanes, std::size_t i) const {
    const auto value = lanes.load(from, i);
    lanes.store(to, i, value);
    if (also_to) lanes.store(also_to, i, value);
  }
};

struct PackWeights {
  const Segment* segments;
  const WeightInfo* targets;
  float* wire;

  ACCEL_HOST_DEVICE CopyTile operator()(std::size_t s) const {
    const Segment& segment = segments[s];
    return {segment.size, targets[segment.tensor].weights + segment.offset, wire + segment.wire, {}};
  }
};

/// Takes the segments of a bucket that other ranks own, which come before and after this rank's.
struct UnpackWeights {
  const Segment* segments;
  const WeightInfo* targets;
  float* wire;
  std::size_t own_first;
  std::size_t own_count;

  ACCEL_HOST_DEVICE CopyTile operator()(std::size_t s) const {
    const Segment& segment = segments[s < own_first ? s : s + own_count];
    const WeightInfo& target = targets[segment.tensor];
    return {segment.size, wire + segment.wire, target.weights + segment.offset, target.working_copy + segment.offset};
  }
};

}  // namespace accel::detail
