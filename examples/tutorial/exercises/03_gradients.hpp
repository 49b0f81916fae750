// Exercise 3. Edit this file, and run `make check3`.
#pragma once

#include <accel/ddp.hpp>

#include <numeric>
#include <vector>

/// `mine` has one gradient for each of this rank's samples. Returns the mean over the samples of all ranks.
inline double mean_gradient(accel::ProcessGroup<accel::Shm>& group, const std::vector<double>& mine) {
  const double my_mean = std::accumulate(mine.begin(), mine.end(), 0.0) / static_cast<double>(mine.size());
  return group.all_reduce(my_mean) / group.size();
}
