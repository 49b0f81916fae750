/// @file
/// How many cores this process can really use, which in a container is seldom what the host has.
#pragma once

#include <accel/detail/base/environment.hpp>
#include <accel/detail/base/fd.hpp>

#include <sched.h>
#include <algorithm>
#include <array>
#include <string>

namespace accel::detail {

/// Caps `cores` by the CPU quotas of this process's cgroup and its parents. `root` is "" outside tests.
inline int within_quota(int cores, const std::string& root) {
  const auto cap = [&cores](std::string_view quota, std::string_view period) {
    const auto granted = parse_number<long>(quota).value_or(0);
    const auto per = parse_number<long>(period).value_or(0);
    if (granted > 0 && per > 0) cores = static_cast<int>(std::clamp<long>(granted / per, 1, cores));
  };
  const auto read = [&root](const std::string& path) { return read_file(root + path).value_or(""); };
  cap(read("/sys/fs/cgroup/cpu/cpu.cfs_quota_us"), read("/sys/fs/cgroup/cpu/cpu.cfs_period_us"));

  const std::string groups = '\n' + read("/proc/self/cgroup");
  const auto line = groups.find("\n0::/");
  std::string group = line == std::string::npos ? "" : groups.substr(line + 4, groups.find('\n', line + 1) - line - 4);
  for (;; group.erase(group.rfind('/'))) {
    const std::string limit = read("/sys/fs/cgroup" + group + "/cpu.max");
    const auto blank = limit.find(' ');
    if (blank != std::string::npos) cap(limit.substr(0, blank), limit.substr(blank));
    if (group.empty()) return cores;
  }
}

inline int usable_cores() {
  std::array<cpu_set_t, 8> allowed{};  // One set holds only 1024.
  if (::sched_getaffinity(0, sizeof allowed, allowed.data()) != 0) return 1;
  return within_quota(CPU_COUNT_S(sizeof allowed, allowed.data()), "");
}

/// Gives a rank its share of the cores, unless the user has chosen. OpenBLAS, MKL and PyTorch all fall back on this
/// variable, so a more specific one that the user set wins too.
inline void share_cores(Environment& environment, int cores, int ranks) {
  if (!environment.has("OMP_NUM_THREADS")) environment.set("OMP_NUM_THREADS", cat(std::max(1, cores / ranks)));
}

}  // namespace accel::detail
