/// @file
/// The -g flag: how many ranks each task starts. A task is a process of a launcher, or the one that a user has started.
#pragma once

#include "internals.hpp"

#include <cstdlib>

namespace bench {

/// Call it before `launch`. 0 leaves the choice to accel.
inline void ask_for_ranks(int ranks) {
  if (ranks == 0 || this_task().is_own_rank) return;
  ::setenv(this_task().has_launcher ? "ACCEL_RANKS_PER_TASK" : "ACCEL_NPROC", cat(ranks).c_str(), 1);
}

}  // namespace bench
