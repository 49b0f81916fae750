// Ranks as processes, on GPUs of their own or sharing one. On one GPU nothing else shows NCCL moving data, or an abort
// ending a kernel. Runs on the double and on GPUs.
#include <doctest/doctest.h>
#include <support/errors.hpp>

#include <accel/detail/base/clock.hpp>
#include <accel/detail/comm/executor.hpp>

#include <sys/wait.h>
#include <array>
#include <csignal>
#include <cstdio>
#include <vector>

#include "backend_under_test.hpp"
#include "trainer.hpp"

namespace test::processes {

TEST_CASE("two processes reduce and train") {
  const auto be_rank = [](const accel::Membership& member, int gpu) {
    Group group = accel::join<Backend>(member, {.timeout = 30, .gpu = gpu});
    std::vector<int> values(300'000, group.rank() + 1);
    group.all_reduce(values);
    CHECK((values == std::vector<int>(values.size(), 3)));
    CHECK(train_briefly(group, 3));
    group.barrier();
  };
  CHECK(fork_ranks(2, be_rank) == std::vector{0, 0});
}

TEST_CASE("a message that NCCL pairs with a part of a scatter fails the job") {
  const auto be_rank = [](const accel::Membership& member, int gpu) {
    const auto work = [&] {
      Group group = accel::join<Backend>(member, {.timeout = 30, .gpu = gpu});
      accel::Buffer<float, accel::Cuda> one(group.device(), 1);
      accel::Buffer<float, accel::Cuda> two(group.device(), 2);
      if (group.rank() == 0) group.send(one, 1, group.stream());
      group.scatter(two, one, 0, group.stream());
      if (group.rank() == 1) group.receive(one, 0, group.stream());
      for (int turn = 0; turn < 100; ++turn) accel::detail::sleep_for(0.05), group.barrier();
    };
    check_throws<accel::MismatchError>(work, {"about a message"});
  };
  CHECK(fork_ranks(2, be_rank) == std::vector{0, 0});
}

/// The other rank leaves a collective waiting for `victim`, kills it, and then waits through accel or in CUDA itself.
void check_kill(int victim, bool waits_in_cuda) {
  const auto be_rank = [=](const accel::Membership& member, int gpu) {
    double killed_at = 0;
    const auto work = [&] {
      Group group = accel::join<Backend>(member, {.timeout = 30, .gpu = gpu});
      accel::Buffer<float, accel::Cuda> values(group.device(), 1024);
      group.all_reduce(values);  // It connects the ranks, so the next one is launched at once.
      const auto processes = group.gather(std::array{::getpid()});
      for (; group.rank() == victim; accel::detail::sleep_for(0.01)) group.executor().job().check();

      group.all_reduce(values, accel::ReduceOp::sum, group.stream());
      accel::detail::sleep_for(0.3);
      REQUIRE(cudaStreamQuery(group.stream().get()) == cudaErrorNotReady);
      REQUIRE(::kill(processes.at(static_cast<std::size_t>(victim)).at(0), SIGKILL) == 0);
      killed_at = accel::detail::now();
      if (waits_in_cuda) CHECK(cudaStreamSynchronize(group.stream().get()) == cudaSuccess);
      group.synchronize();
    };
    check_throws<accel::JobError>(work, {accel::detail::cat("rank ", victim, " of 2"), "died"});
    CHECK(cudaDeviceSynchronize() == cudaSuccess);  // No kernel is left spinning, and the GPU is still usable.
    std::printf("killing rank %d freed the other's GPU in %.2f s\n", victim, accel::detail::now() - killed_at);
  };
  const std::vector<int> statuses = fork_ranks(2, be_rank);
  CHECK(statuses == (victim == 0 ? std::vector{SIGKILL, 0} : std::vector{0, SIGKILL}));
}

TEST_CASE("a rank that is killed while the other's kernel spins is named, and the kernel ends") {
  check_kill(1, false);
}

TEST_CASE("rank 0, killed while the other rank waits in cudaStreamSynchronize, is named too") { check_kill(0, true); }

}  // namespace test::processes
