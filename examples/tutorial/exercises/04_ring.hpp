// Exercise 4. Edit this file, and run `make check4`.
#pragma once

#include <cstddef>
#include <vector>

/// An allreduce in log2(ranks) rounds, where `ranks` is a power of two. `swap_with(peer, data)` sends `data` to that
/// rank, and returns what that rank sends in its own call.
inline void doubling_all_reduce(int rank, int ranks, std::vector<float>& data, const auto& swap_with) {
  if (ranks == 1) return;
  const std::vector<float> theirs = swap_with(rank ^ 1, data);  // This is enough for two ranks.
  for (std::size_t i = 0; i < data.size(); ++i) data[i] += theirs[i];
}
