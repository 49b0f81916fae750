/// @file
/// The shared suite on Gloo. The ranks are threads that count as being on several hosts, which talk over loopback.
#pragma once

#include <support/function_ref.hpp>

#include <accel/ddp.hpp>
#include <accel/detail/launch/threads.hpp>

#include <array>
#include <memory>
#include <vector>

namespace test {

using Backend = accel::Gloo;
using Group = accel::ProcessGroup<Backend>;

inline std::array<int, 4> rank_counts() { return {1, 2, 3, 8}; }

inline constexpr bool sums_in_float = false;

/// `hosts` has the host of each rank.
inline void run_on_hosts(const std::vector<int>& hosts, FunctionRef<void(Group&)> body, double timeout = 120,
                         bool workers = false) {
  const accel::GroupOptions options{.cpu = {.compute_worker = workers}};
  const auto rank = [&](const std::shared_ptr<accel::detail::Job>& job) {
    return accel::detail::run_rank<Backend>(job, options, body);
  };
  accel::detail::run_threads(static_cast<int>(hosts.size()), timeout, rank, hosts);
}

/// Hosts are uneven, and their ranks are not neighbours. Odd rank counts compute on worker threads too.
inline void run_ranks(int ranks, FunctionRef<void(Group&)> body, double timeout = 120) {
  std::vector<int> hosts{0, 1, 0, 1, 2, 1, 1, 0};
  hosts.resize(static_cast<std::size_t>(ranks), 2);
  run_on_hosts(hosts, body, timeout, ranks % 2 == 1);
}

}  // namespace test
