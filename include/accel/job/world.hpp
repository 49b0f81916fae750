/// @file
/// A rank's place in its job.
#pragma once

#include <accel/core/text.hpp>

#include <string>

namespace accel {

struct World {
  int rank = 0;
  int size = 1;
  int local_rank = 0;  ///< Among the ranks of this host.
  int local_size = 1;

  friend bool operator==(const World&, const World&) = default;
};

namespace detail {

inline constexpr int max_world_size = 65536;

/// What a backend finds on this host.
struct Census {
  int devices = 0;           ///< 0 lets `launch` go on to the next backend.
  int default_ranks = 0;     ///< How many ranks a plain start makes.
  bool gpus = false;         ///< Whether each rank needs a device of its own, and an idle one is worth a warning.
  std::string summary = {};  ///< "8 GPUs (A100)", "2 cores", or why there are none.
};

/// "rank 2 of 4", with which most messages start.
inline std::string who(const World& world) { return cat("rank ", world.rank, " of ", world.size); }

}  // namespace detail
}  // namespace accel
