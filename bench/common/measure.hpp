/// @file
/// Times and medians.
#pragma once

#include "internals.hpp"

#include <accel/comm/process_group.hpp>

#include <algorithm>
#include <vector>

namespace bench {

/// Seconds for `work` and whatever it puts on the group's streams.
template <class B, class Work>
double seconds_for(accel::ProcessGroup<B>& group, const Work& work) {
  group.barrier();
  const double start = now();
  work();
  group.synchronize();
  return now() - start;
}

inline double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace bench
