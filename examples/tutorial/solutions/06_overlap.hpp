// A solution to exercise 6.
#pragma once

#include <algorithm>
#include <vector>

inline double finish_time(const std::vector<double>& compute, const std::vector<double>& send) {
  double filled = 0;
  double link_free = 0;
  for (std::size_t i = 0; i < compute.size(); ++i) {
    filled += compute[i];
    link_free = std::max(filled, link_free) + send[i];  // An allreduce needs both its bucket and the link.
  }
  return link_free;
}
