#include <doctest/doctest.h>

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

/// NCCL lets two ranks have one GPU only if it believes them to be on two hosts, and reads that once for a process.
[[noreturn]] void be_rank_on_gpu_0(const accel::Membership& member, const std::function<void(Group&)>& body,
                                   double timeout) {
  try {
    ::setenv("NCCL_HOSTID", accel::detail::cat("accel-", member.rank).c_str(), 1);
    Group group = accel::join<Backend>(member, {.timeout = timeout, .gpu = 0});
    body(group);
    group.barrier();
  } catch (const std::exception& error) {
    FAIL_CHECK(std::string(error.what()));
  } catch (...) {  // NOLINT(bugprone-empty-catch): a REQUIRE, which has reported itself.
  }
  check_no_misuse();
  (void)std::fflush(nullptr);
  ::_exit(has_failed() ? 1 : 0);
}

void run_processes(int ranks, const std::function<void(Group&)>& body, double timeout) {
  const std::string job = accel::detail::random_token();
  (void)std::fflush(nullptr);
  for (int rank = 0; rank < ranks; ++rank) {
    if (accel::detail::check_errno(::fork(), "starting a rank") == 0) {
      be_rank_on_gpu_0({rank, ranks, job}, body, timeout);
    }
  }
  for (int status = 0; ::wait(&status) > 0;) CHECK(status == 0);
}

}  // namespace

void run_ranks(int ranks, const std::function<void(Group&)>& body, double timeout) {
  if (std::getenv("ACCEL_TEST_SHARE_GPU") != nullptr) {
    if (ranks > 3) skip_rest(accel::detail::cat("from ", ranks, " ranks on"));
    return run_processes(ranks, body, timeout);
  }
  if (ranks > visible_gpus()) skip_rest(accel::detail::cat("from ", ranks, " ranks on"));
  if (cuda_double::take_complaints != nullptr) (void)cuda_double::take_complaints();  // A failed job may leave some.
  accel::launch_threads<Backend>(ranks, body, {.timeout = timeout});
  check_no_misuse();
}

}  // namespace test
