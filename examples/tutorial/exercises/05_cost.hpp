// Exercise 5. Edit this file, and run `make check5`.
#pragma once

#include <cmath>

// Times are in seconds, and bandwidths in bytes a second.

/// The time of exercise 4's allreduce.
inline double doubling_seconds([[maybe_unused]] int ranks, double bytes, double latency, double bandwidth) {
  return latency + bytes / bandwidth;  // This is one round.
}

/// The size in bytes at which the ring takes just as long, on 4 ranks or more.
inline double crossover_bytes([[maybe_unused]] int ranks, double latency, double bandwidth) {
  return latency * bandwidth;  // It is a multiple of this.
}
