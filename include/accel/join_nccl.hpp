/// @file
/// Makes a ProcessGroup of a communicator that the program already has. It needs no address and no launcher: rank 0
/// tells the others where the control channel is through the communicator itself.
#pragma once

#include <accel/comm/nccl/nccl.hpp>
#include <accel/launch.hpp>

namespace accel {

/// Makes a group from an NCCL communicator that the program already has. All of the communicator's ranks call this.
///
/// Make no other call on the communicator while the group lives. It stays yours to destroy afterwards, unless the job
/// fails: accel must then abort it, which frees it, and sets your variable to null.
[[nodiscard]] ProcessGroup<Nccl> join(ncclComm_t& communicator, GroupOptions options = {});

}  // namespace accel

#ifndef ACCEL_COMPILED
#include <accel/detail/launch/join_nccl-inl.hpp>
#endif
