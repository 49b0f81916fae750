/// @file
/// What the ranks divide among them, and the part of the weights that a rank updates.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace accel {

/// What the ranks divide among them, so that each of N ranks holds only 1/N of it. Each level also divides what the one
/// before does.
enum class Sharding : std::uint8_t {
  none,       ///< Nothing: every rank holds everything, as in DDP.
  optimizer,  ///< The optimizer's state, and the float copy of a 16-bit `working_type`, as in ZeRO stage 1.
  gradients,  ///< Also the gradients of each Unit, as in ZeRO stage 2.
  weights,    ///< Also the weights of each Unit, as in ZeRO stage 3 and FSDP.
};

/// Consecutive elements of one parameter, which this rank updates.
struct Slice {
  std::size_t parameter = 0;  ///< The parameter's position.
  std::size_t offset = 0;     ///< The first element, counted from the start of the parameter.
  std::size_t count = 0;      ///< The number of elements.
  std::size_t state = 0;      ///< Where their optimizer state starts, in an array of Shard::state_size elements.
};

/// What this rank updates: all trained weights or, with sharding, its part of them. You need it only to write your own
/// optimizer.
struct Shard {
  std::vector<Slice> slices;   ///< The pieces of the parameters.
  std::size_t state_size = 0;  ///< The number of elements that each array of the optimizer's state needs.
};

}  // namespace accel
