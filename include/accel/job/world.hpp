/// @file
/// A rank's place in its job.
#pragma once

#include <accel/detail/base/text.hpp>

#include <string>

namespace accel {

/// A rank's place in its group and on its host. Two can be compared with `==`.
struct World {
  int rank = 0;        ///< This rank's number, from 0.
  int size = 1;        ///< The number of ranks.
  int local_rank = 0;  ///< This rank's number among the ranks of its host.
  int local_size = 1;  ///< The number of ranks on this host.

  friend bool operator==(const World&, const World&) = default;
};

namespace detail {

inline constexpr int max_world_size = 65536;

/// "rank 2 of 4", with which most messages start.
inline std::string who(const World& world) { return cat("rank ", world.rank, " of ", world.size); }

}  // namespace detail
}  // namespace accel
