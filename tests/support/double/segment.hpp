/// @file
/// The layout of a communicator's shared memory. It starts as zeros, and a page costs nothing until it is touched.
#pragma once

#include <sys/types.h>

#include <array>

#include "wire.hpp"

namespace cuda_double {

struct Wire::Segment {
  static constexpr std::size_t chunk_bytes = std::size_t{128} << 10U;

  struct Seat {
    std::atomic<int> taken;
    int size;
    std::uint64_t host;
    int gpu;
    pid_t process;
    std::atomic<unsigned> connections;  ///< A bit for each collective.
    std::atomic<bool> disconnected;
    std::array<Signature, 2> calls;
    std::atomic<std::uint32_t> doorbell;  ///< Changes with any of the rank's links, so one futex waits for them all.
  };

  /// One direction of a pair. The receiver asks for each chunk, so nothing is sent before its receive has started.
  struct Link {
    enum class State : int { idle, asked, filled };
    std::atomic<State> state;
    std::array<std::atomic<bool>, 2> connected;  ///< By Direction, as are the envelopes.
    std::array<Envelope, 2> envelopes;
  };

  std::atomic<int> present;
  std::atomic<int> arrived;
  std::atomic<std::uint32_t> round;
  std::array<Seat, max_ranks> seats;
  /// A collective's chunks alternate between two sides, so each takes one meeting: nobody can be more than one ahead.
  std::array<std::array<std::array<std::byte, chunk_bytes>, 2>, max_ranks> data;
  std::array<Link, max_ranks * max_ranks> links;
  /// Divided among the links, because a whole chunk for each link of 64 ranks would take 512 MiB.
  std::array<std::byte, std::size_t{16} << 20U> link_data;
};

}  // namespace cuda_double
