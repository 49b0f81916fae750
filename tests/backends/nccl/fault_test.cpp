// Faults injected into the double must end in an error, on every rank, that names the rank at fault.
#include <doctest/doctest.h>
#include <support/captured_log.hpp>
#include <support/errors.hpp>

#include <accel/detail/base/clock.hpp>
#include <accel/detail/comm/executor.hpp>
#include <accel/detail/launch/threads.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <string>
#include <tuple>

#include "backend_under_test.hpp"
#include "cuda_double.hpp"
#include "trainer.hpp"

namespace test::faults {

using accel::detail::cat;
using Errors = std::array<std::string, 3>;

/// What each of three ranks threw.
Errors errors_of(const std::string& faults, FunctionRef<void(Group&)> body, double timeout = 60) {
  cuda_double::configure({.hang_seconds = 30, .faults = faults});
  Errors errors;
  const auto be_rank = [&](const std::shared_ptr<accel::detail::Job>& job) {
    try {
      (void)accel::detail::run_rank<Backend>(job, {}, body);
    } catch (const accel::Error& error) {
      errors.at(static_cast<std::size_t>(job->world().rank)) = error.what();
    }
    return 0;
  };
  accel::detail::run_threads(3, timeout, be_rank);
  return errors;
}

constexpr auto train = [](Group& group) {
  CHECK(train_briefly(group, 4));
  group.barrier();
  group.barrier();  // A rank passes this only if all have been told that the first was fine.
  // The others may have finished by now, and could not be told. How often an event is polled varies, so without this
  // a numbered fault would now and then fall into the teardown.
  if (group.rank() == 1) cuda_double::inject("");
};

/// Strikes the 1st, 2nd, 3rd, 5th, 8th... `what` of rank 1, from start-up to the last step.
void check_each(const char* what, std::string_view cause) {
  for (int nth = 1;; nth += (nth + 1) / 2) {
    INFO(what, " number ", nth);
    const Errors errors = errors_of(cat(what, ':', nth, "@1"), train);
    if (cuda_double::faults_struck() == 0) {
      CHECK(nth > 1);
      CHECK(errors == Errors{});
      return;
    }
    for (const std::size_t rank : {0U, 2U}) check_mentions(errors[rank], {"rank 1 of 3"});
    check_mentions(errors[1], {cause});
  }
}

TEST_CASE("a failed allocation is named on all ranks") {
  check_each("cudaMalloc", "GPU 1 is out of memory");
  check_each("cudaMallocHost", "cannot pin");
  check_each("cudaStreamCreate", "creating a stream failed on GPU 1");
  check_each("cudaEventCreate", "creating an event failed on GPU 1");
}

TEST_CASE("a failed call on a stream is named on all ranks") {
  check_each("cudaMemcpyAsync", "copying memory failed on GPU 1");
  check_each("cudaMemsetAsync", "clearing memory failed on GPU 1");
  check_each("cudaEventRecord", "recording an event failed on GPU 1");
  check_each("cudaStreamWaitEvent", "ordering one stream after another failed on GPU 1");
  check_each("cudaEventQuery", "waiting for an event failed on GPU 1");
  check_each("cudaLaunchKernel", "CMAKE_CUDA_ARCHITECTURES");
}

TEST_CASE("a kernel's fault is named on all ranks") { check_each("kernel", "illegal memory access"); }

TEST_CASE("an NCCL error is named on all ranks") {
  check_each("ncclCommInitRank", "ncclCommInitRank failed: unhandled cuda error");
  check_each("ncclAllReduce", "all_reduce failed: unhandled system error");
  check_each("ncclBroadcast", "broadcast failed");
  check_each("ncclAllGather", "all_gather failed");
  check_each("network", "the connection was closed by a peer");
  for (const auto& error : errors_of("ncclGetUniqueId:1", train)) check_mentions(error, {"ncclGetUniqueId failed"});
}

TEST_CASE("a rank whose end NCCL sees a second before the control channel does is still the one named") {
  const auto body = [](Group& group) {
    accel::Buffer<float, accel::Cuda> values(group.device(), 8);
    group.all_reduce(values);
    group.all_reduce(values, accel::ReduceOp::sum, group.stream());
    if (group.rank() == 1) accel::detail::sleep_for(1), group.executor().job().fail("it is gone");
    group.synchronize();
  };
  for (const auto& error : errors_of("network:2@0", body)) check_mentions(error, {"it is gone"});
}

TEST_CASE("a collective that never ends, though every rank made the call, times out on all ranks") {
  for (const auto& error : errors_of("stall:15@1", train, 3)) {
    check_mentions(error, {"gave up on all_", "a device or the network"});
  }
}

TEST_CASE("a rank that never arrives at a stream's collective is named on all ranks") {
  const auto body = [](Group& group) {
    accel::Buffer<float, accel::Cuda> values(group.device(), 8);
    group.barrier();
    while (group.rank() == 1 && group.executor().job().failure() == nullptr) accel::detail::sleep_for(0.01);
    group.all_reduce(values, accel::ReduceOp::sum, group.stream());
    group.synchronize();
  };
  for (const auto& error : errors_of("", body, 3)) check_mentions(error, {"waiting for rank 1 ", "all_reduce"});
}

TEST_CASE("a host that is stuck inside CUDA, behind a collective that never ends, is freed at the timeout") {
  using Values = accel::Buffer<float, accel::Cuda>;
  for (const bool frees : {false, true}) {
    const auto body = [frees](Group& group) {
      Values values(group.device(), 8);
      std::optional<Values> other(std::in_place, group.device(), 8);
      group.all_reduce(values, accel::ReduceOp::sum, group.stream());
      frees ? other.reset() : (void)cudaStreamSynchronize(group.stream().get());
      group.synchronize();
    };
    for (const auto& error : errors_of("stall:1@1", body, 3)) check_mentions(error, {"gave up on all_reduce"});
  }
}

TEST_CASE("an old NCCL gets one warning that names its risk, and trains") {
  const auto log_of = [](int version) {
    cuda_double::configure({.nccl = version});
    return captured_log([] { run_ranks(2, train); });
  };
  CHECK(log_of(22602).empty());
  for (const auto& [version, name, risk] : {std::tuple{21403, "2.14.3", "hang"},
                                            {21805, "2.18.5", "hang"},
                                            {22105, "2.21.5", "thread"},
                                            {22501, "2.25.1", "hang"}}) {
    const std::string log = log_of(version);
    check_mentions(log, {"warning: NCCL", name, risk, "2.26"});
    CHECK(std::ranges::count(log, '\n') == 1);
  }
  check_throws<accel::Error>([&] { log_of(21304); }, {"NCCL 2.13.4", "too old", "2.26"});
}

TEST_CASE("a job across hosts says once which network NCCL uses, and a job on one host does not") {
  const auto log_of = [](std::array<int, 3> hosts) {
    const auto be_rank = [](const auto& job) {
      const auto meet = [](Group& group) { group.barrier(); };
      return accel::detail::run_rank<Backend>(job, {.gpu = job->world().rank}, meet);
    };
    return captured_log([&] { accel::detail::run_threads(3, 60, be_rank, hosts); });
  };
  CHECK(log_of({0, 0, 0}).empty());
  CHECK(log_of({0, 0, 1}) == "accel: between hosts NCCL uses TCP sockets\n");
}

}  // namespace test::faults
