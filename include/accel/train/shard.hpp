/// @file
/// What the ranks divide among them, and the part of the weights that a rank updates.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace accel {

/// What a rank holds only 1/N of. Each level also shards what the one before does, as ZeRO's three stages do.
enum class Sharding : std::uint8_t {
  none,
  optimizer,  ///< The optimizer's state, and the float weights behind a 16-bit `working_type`.
  gradients,  ///< The gradients of units.
  weights,    ///< The weights of units.
};

/// `count` elements of a parameter, from `offset` on.
struct Slice {
  std::size_t parameter = 0;
  std::size_t offset = 0;
  std::size_t count = 0;
  std::size_t state = 0;  ///< Where their optimizer state goes, in an array of `Shard::state_size`.
};

/// What this rank updates: everything that is trained or, with sharding, its 1/N of that.
struct Shard {
  std::vector<Slice> slices;
  std::size_t state_size = 0;
};

}  // namespace accel
