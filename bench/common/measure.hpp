/// @file
/// Times, medians and peak memory.
#pragma once

#include "internals.hpp"

#include <accel/comm/process_group.hpp>

#include <sys/resource.h>
#include <algorithm>
#include <fstream>
#include <string>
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

/// Of this process, on the host.
inline double peak_megabytes() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) * 1024e-6;
}

/// Of this process now. "Rss:" counts all of its pages, and "Pss:" divides each among the processes that share it.
inline double resident_megabytes(const std::string& field) {
  std::ifstream file("/proc/self/smaps_rollup");
  double kibibytes = 0;
  for (std::string word; file >> word;) {
    if (word == field) file >> kibibytes;
  }
  return kibibytes * 1024e-6;
}

}  // namespace bench
