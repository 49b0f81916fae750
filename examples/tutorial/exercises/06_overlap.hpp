// Exercise 6. Edit this file, and run `make check6`.
#pragma once

#include <algorithm>
#include <vector>

/// The backward pass takes `compute[i]` to fill bucket i, after it has filled those before. That bucket's allreduce
/// takes `send[i]`, and the link carries one at a time. Returns the time at which the last one ends.
inline double finish_time(const std::vector<double>& compute, const std::vector<double>& send) {
  double now = 0;
  for (std::size_t i = 0; i < compute.size(); ++i) now += compute[i] + send[i];  // Nothing overlaps here.
  return now;
}
