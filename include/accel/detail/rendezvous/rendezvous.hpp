/// @file
/// Brings a job's ranks together: each connects to rank 0, and learns who shares its host.
#pragma once

#include <accel/detail/rendezvous/client.hpp>
#include <accel/detail/rendezvous/server.hpp>
#include <accel/job/world.hpp>

namespace accel::detail {

/// Leaves in the request the address at which the ranks met.
inline Roster meet_ranks(JoinRequest& request) {
  require(request.size >= 1 && request.size <= max_world_size && request.rank >= 0 && request.rank < request.size,
          "cannot join as rank ", request.rank, " of ", request.size, ". A job has 1 to ", max_world_size,
          " ranks, numbered from 0.");
  if (request.rank > 0) return RendezvousClient(request).run();
  return RendezvousServer(request).run();
}

}  // namespace accel::detail
