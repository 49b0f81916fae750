#include <doctest/doctest.h>

#include <accel/detail/net/socket.hpp>

#include <sys/wait.h>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "backend_under_test.hpp"

namespace cuda_double {
[[gnu::weak]] std::vector<std::string> take_complaints();  // Null beside the real libraries.
}

namespace test {
namespace {

void check_no_misuse() {
  if (cuda_double::take_complaints == nullptr) return;
  for (const std::string& complaint : cuda_double::take_complaints()) FAIL_CHECK(complaint);
}

bool must_share_gpu() { return std::getenv("ACCEL_TEST_SHARE_GPU") != nullptr; }

/// NCCL lets two ranks have one GPU only if it believes them to be on two hosts, and reads that once for a process.
/// They then talk over loopback.
void pose_as_own_host(int rank) {
  ::setenv("NCCL_HOSTID", accel::detail::cat("accel-", rank).c_str(), 1);
  ::setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  ::setenv("NCCL_NET", "Socket", 1);
  ::setenv("NCCL_NET_PLUGIN", "none", 1);
  ::setenv("NCCL_IB_DISABLE", "1", 1);
  for (const char* name : {"NCCL_NVLS_ENABLE", "NCCL_MNNVL_ENABLE", "NCCL_RAS_ENABLE"}) ::setenv(name, "0", 1);
}

[[noreturn]] void run_rank(const accel::Membership& member, const BeRank& be_rank, bool shares_gpu) {
  try {
    if (shares_gpu) pose_as_own_host(member.rank);
    be_rank(member, shares_gpu ? 0 : member.rank);
  } catch (const std::exception& error) {
    FAIL_CHECK(std::string(error.what()));
  } catch (...) {  // NOLINT(bugprone-empty-catch): a REQUIRE, which has reported itself.
  }
  check_no_misuse();
  (void)std::fflush(nullptr);
  ::_exit(has_failed() ? 1 : 0);
}

}  // namespace

std::vector<int> fork_ranks(int ranks, const BeRank& be_rank) {
  const std::string job = accel::detail::random_token();
  const bool share_gpu = must_share_gpu() || ranks > visible_gpus();
  (void)std::fflush(nullptr);
  std::vector<int> children;
  for (int rank = 0; rank < ranks; ++rank) {
    children.push_back(accel::detail::check_errno(::fork(), "starting a rank"));
    if (children.back() == 0) run_rank({rank, ranks, job}, be_rank, share_gpu);
  }
  std::vector<int> statuses(children.size(), -1);
  for (std::size_t rank = 0; rank < children.size(); ++rank) ::waitpid(children[rank], &statuses[rank], 0);
  return statuses;
}

std::vector<int> rank_counts() { return must_share_gpu() ? std::vector{2, 3} : std::vector{1, 2, 3, 8}; }

void run_ranks(int ranks, FunctionRef<void(Group&)> body, double timeout) {
  if (ranks > (must_share_gpu() ? 3 : visible_gpus())) skip_rest(accel::detail::cat("from ", ranks, " ranks on"));
  if (must_share_gpu()) {
    if (ranks == 1) return skip_part("on 1 rank");
    const auto be_rank = [&](const accel::Membership& member, int gpu) {
      Group group = accel::join<Backend>(member, {.timeout = timeout, .gpu = gpu});
      body(group);
      group.barrier();
    };
    for (const int status : fork_ranks(ranks, be_rank)) CHECK(status == 0);
    return;
  }
  if (cuda_double::take_complaints != nullptr) (void)cuda_double::take_complaints();  // A failed job may leave some.
  accel::launch_threads<Backend>(ranks, body, {.timeout = timeout});
  check_no_misuse();
}

}  // namespace test
