// A program that already has CUDA streams and an NCCL communicator. Runs on the double and on GPUs.
#include <doctest/doctest.h>
#include <support/errors.hpp>

#include <accel/detail/base/clock.hpp>
#include <accel/detail/comm/nccl/result.hpp>

#include <atomic>
#include <cstdlib>
#include <stdexcept>
#include <thread>
#include <vector>

#include "backend_under_test.hpp"
#include "trainer.hpp"

namespace test::adoption {

/// The program's own start-up, with rank r on GPU `ranks - 1 - r`. A non-blocking communicator may still be connecting
/// when `body` gets it. Returns how many communicators were left alive.
int with_communicators(int ranks, bool blocking, FunctionRef<void(int, ncclComm_t&)> body) {
  if (ranks > visible_gpus()) skip_rest(accel::detail::cat("from ", ranks, " ranks on"));
  ::setenv("ACCEL_INTERFACE", "lo", 1);
  ncclUniqueId id{};
  REQUIRE(ncclGetUniqueId(&id) == ncclSuccess);
  std::atomic<int> alive = 0;
  const auto be_rank = [&](int rank) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = blocking ? 1 : 0;
    ncclComm_t communicator = nullptr;
    CHECK(cudaSetDevice(ranks - 1 - rank) == cudaSuccess);
    const ncclResult_t begun = ncclCommInitRankConfig(&communicator, ranks, id, rank, &config);
    CHECK((begun == ncclSuccess || begun == ncclInProgress));
    body(rank, communicator);
    if (communicator == nullptr) return;
    ++alive;
    while (accel::detail::state_of(communicator) == ncclInProgress) std::this_thread::yield();
    CHECK(accel::detail::state_of(communicator) == ncclSuccess);
    (void)ncclCommAbort(communicator);
  };
  std::vector<std::jthread> threads;
  threads.reserve(static_cast<std::size_t>(ranks));
  for (int rank = 0; rank < ranks; ++rank) threads.emplace_back(be_rank, rank);
  threads.clear();
  return alive;
}

TEST_CASE("a group made of the program's communicator trains, and gives it back usable") {
  for (const int ranks : {1, 2, 3}) {
    for (const bool blocking : {true, false}) {
      const auto body = [ranks](int rank, ncclComm_t& communicator) {
        for (int turn = 0; turn < 2; ++turn) {
          Group group = accel::join(communicator);
          CHECK(group.rank() == rank);
          CHECK(group.size() == ranks);
          CHECK(group.device().index() == ranks - 1 - rank);
          CHECK(train_briefly(group, 3));
          group.barrier();
        }
      };
      CHECK(with_communicators(ranks, blocking, body) == ranks);
    }
  }
}

TEST_CASE("a failed job aborts the program's communicator, and nulls its variable") {
  const auto body = [](int rank, ncclComm_t& communicator) {
    const auto work = [&] {
      Group group = accel::join(communicator);
      if (rank == 1) throw std::out_of_range("no such sample");
      (void)train_briefly(group, 3);
    };
    if (rank == 1) return check_throws<std::out_of_range>(work, {"no such sample"});
    check_throws<accel::JobError>(work, {"rank 1 of 2"});
  };
  CHECK(with_communicators(2, false, body) == 0);
}

TEST_CASE("join gives up on a communicator whose other rank never calls it") {
  std::atomic<bool> given_up = false;
  const auto body = [&](int rank, ncclComm_t& communicator) {
    while (rank == 0 && !given_up) accel::detail::sleep_for(0.01);
    if (rank == 0) return;
    check_throws<accel::TimeoutError>([&] { (void)accel::join(communicator, {.timeout = 0.5}); },
                                      {"join waited 0.5 s", "All must call it"});
    given_up = true;
  };
  CHECK(with_communicators(2, false, body) == 1);
}

TEST_CASE("join refuses a null communicator, and a GPU that is not the communicator's") {
  ncclComm_t none = nullptr;
  check_throws<accel::UsageError>([&] { (void)accel::join(none); }, {"null ncclComm_t"});
  const auto body = [](int /*rank*/, ncclComm_t& communicator) {
    check_throws<accel::UsageError>([&] { (void)accel::join(communicator, {.gpu = 1}); }, {"is 1", "on GPU 0"});
  };
  CHECK(with_communicators(1, true, body) == 1);
}

TEST_CASE("a group computes on the program's own stream, and leaves it alive") {
  for (const int ranks : {1, 2}) {
    run_ranks(ranks, [](Group& group) {
      cudaStream_t own = nullptr;
      REQUIRE(cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking) == cudaSuccess);
      group.set_stream(group.device().adopt(own));
      CHECK(group.stream().get() == own);
      CHECK(train_briefly(group, 3));
      group.set_stream(group.device().make_stream());
      CHECK(cudaStreamDestroy(own) == cudaSuccess);
    });
  }
}

}  // namespace test::adoption
