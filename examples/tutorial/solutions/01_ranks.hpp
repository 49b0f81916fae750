// A solution to exercise 1.
#pragma once

#include <accel/ddp.hpp>

#include <numeric>
#include <vector>

inline int first_line(accel::ProcessGroup<accel::Shm>& group, int count) {
  const std::vector<int> mine{count};
  std::vector<int> counts(static_cast<std::size_t>(group.size()));
  group.all_gather(mine, counts);  // Rank 0 knows its answer, but must still take part.
  return std::accumulate(counts.begin(), counts.begin() + group.rank(), 0);
}
