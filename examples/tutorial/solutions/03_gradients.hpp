// A solution to exercise 3.
#pragma once

#include <accel/ddp.hpp>

#include <numeric>
#include <vector>

inline double mean_gradient(accel::ProcessGroup<accel::Shm>& group, const std::vector<double>& mine) {
  // The count travels with the sum, so one allreduce is enough.
  std::vector<double> totals{std::accumulate(mine.begin(), mine.end(), 0.0), static_cast<double>(mine.size())};
  group.all_reduce(totals);
  return totals[0] / totals[1];
}
