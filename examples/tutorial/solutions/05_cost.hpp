// A solution to exercise 5.
#pragma once

#include <cmath>

inline double doubling_seconds(int ranks, double bytes, double latency, double bandwidth) {
  return std::log2(ranks) * (latency + bytes / bandwidth);
}

inline double crossover_bytes(int ranks, double latency, double bandwidth) {
  // There, the ring's extra rounds take as long as the extra copies of the data that doubling sends.
  const double extra_rounds = 2.0 * (ranks - 1) - std::log2(ranks);
  const double extra_copies = std::log2(ranks) - 2.0 * (ranks - 1) / ranks;
  return extra_rounds * latency * bandwidth / extra_copies;
}
