// A solution to exercise 4.
#pragma once

#include <cstddef>
#include <vector>

inline void doubling_all_reduce(int rank, int ranks, std::vector<float>& data, const auto& swap_with) {
  // Before each round, blocks of `block` ranks know their own sum. A rank swaps with its twin in the block beside.
  for (int block = 1; block < ranks; block *= 2) {
    const std::vector<float> theirs = swap_with(rank ^ block, data);
    for (std::size_t i = 0; i < data.size(); ++i) data[i] += theirs[i];
  }
}
