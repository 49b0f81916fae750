/// @file
/// Where kernels find the weights, and the pass that copies them: to 16-bit working copies, and between ranks.
#pragma once

#include <accel/detail/kernels/gradients.hpp>

#include <cstddef>
#include <cstdint>

namespace accel::detail {

/// The weights that a gradient belongs to.
struct WeightInfo {
  static constexpr std::size_t whole = SIZE_MAX;

  AnyPointer weights;
  AnyPointer working_copy;
  float weight_decay;  ///< Negative for the optimizer's own.
  float lr_scale;
  std::size_t first_state = whole;  ///< If `weights` has only this rank's segments, the `state` of the first.

  [[nodiscard]] ACCEL_HOST_DEVICE AnyPointer at(const Segment& segment) const {
    return weights + (first_state == whole ? segment.offset : segment.state - first_state);
  }
};

/// Does no arithmetic, which could flush a tiny weight to zero on the receiving ranks alone.
struct CopyTile {
  std::size_t size;
  AnyPointer from;
  AnyPointer to;
  AnyPointer also_to = {};

  ACCEL_ANY_LANES void operator()(Lanes lanes, std::size_t i) const {
    const auto value = lanes.load(from, i);
    lanes.store(to, i, value);
    if (also_to) lanes.store(also_to, i, value);
  }
};

struct CopyWeights {
  const CopyTile* tiles;

  ACCEL_HOST_DEVICE CopyTile operator()(std::size_t t) const { return tiles[t]; }
};

}  // namespace accel::detail
