/// @file
/// The part of the weights that a rank updates.
#pragma once

#include <cstddef>
#include <vector>

namespace accel {

/// `count` elements of a parameter, from `offset` on.
struct Slice {
  std::size_t parameter = 0;
  std::size_t offset = 0;
  std::size_t count = 0;
  std::size_t state = 0;  ///< Where their optimizer state goes, in an array of `Shard::state_size`.
};

/// What this rank updates: everything that is trained or, with `sharded`, its 1/N of that.
struct Shard {
  std::vector<Slice> slices;
  std::size_t state_size = 0;
};

}  // namespace accel
