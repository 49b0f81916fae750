/// @file
/// The -g flag: how many ranks to start on this host.
#pragma once

#include "internals.hpp"

#include <accel/launch.hpp>

#include <cstdlib>

namespace bench {

/// Call it before `launch`. 0 leaves the choice to accel. Under mpirun or srun, nccl-tests is given `-g 1` to mean one
/// GPU for each process, which is how ranks run anyway.
inline void ask_for_ranks(int ranks) {
  if (ranks == 0 || (ranks == 1 && has_outside_launcher())) return;
  ::setenv("ACCEL_NPROC", cat(ranks).c_str(), 1);
}

}  // namespace bench
