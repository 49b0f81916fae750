#include "suite.hpp"

#include <accel/detail/base/clock.hpp>

#include <atomic>
#include <stdexcept>
#include <vector>

namespace test::failures {

using Action = FunctionRef<void(Group&)>;

/// Rank 1 of 3 does `odd` and the others `usual`. Each of the three must get the error.
void check_mismatch(Action usual, Action odd, std::initializer_list<std::string_view> parts) {
  check_all_are_told<accel::MismatchError>([&](Group& group) { (group.rank() == 1 ? odd : usual)(group); }, parts);
}

TEST_CASE("ranks that disagree about a collective are all shown both calls") {
  const auto usual = [](Group& group) { group.all_reduce(std::vector<float>(1000)); };
  const std::string line = "failures.cpp:" + std::to_string(__LINE__ - 1);
  check_mismatch(usual, [](Group& group) { group.all_reduce(std::vector<float>(1001)); },
                 {"all_reduce #", "1000 x f32", "1001 x f32", "rank 1: ", line});
  check_mismatch(usual, [](Group& group) { group.all_reduce(std::vector<accel::bfloat16>(1000)); }, {"1000 x bf16"});
  check_mismatch(usual, [](Group& group) { group.broadcast(std::vector<float>(1000)); }, {"broadcast #", line});
  check_mismatch(usual, [](Group& group) { group.all_reduce(std::vector<float>(1000), accel::ReduceOp::max); },
                 {"max"});
  check_mismatch(usual, [](Group& group) { group.all_reduce(std::vector<float>()); }, {"(0 x f32"});
  check_mismatch(usual, [](Group& group) { group.barrier(); }, {"barrier #"});
  check_mismatch([](Group& group) { group.broadcast(std::vector<int>(1), 0); },
                 [](Group& group) { group.broadcast(std::vector<int>(1), 1); }, {"root 0", "root 1"});
}

TEST_CASE("a line that has matched many times is still checked, on the host, on the device and on a stream") {
  for (const int way : {0, 1, 2}) {
    check_all_are_told<accel::MismatchError>(
        [way](Group& group) {
          std::vector<float> on_host(8);
          DeviceBuffer<float> on_device(group.device(), 8);
          for (int call = 0; call < 40; ++call) {
            const auto op = call == 30 && group.rank() == 2 ? accel::ReduceOp::max : accel::ReduceOp::sum;
            if (way == 0) group.all_reduce(on_host, op);
            if (way == 1) group.all_reduce(on_device, op);
            if (way == 2) group.all_reduce(on_device, op, group.stream());
          }
          group.barrier();
        },
        {"rank 0: all_reduce #", "f32, sum", "rank 2: all_reduce #", "f32, max"});
  }
}

TEST_CASE("one rank may wait for a collective that the others put on their streams") {
  run_ranks(3, [](Group& group) {
    auto values = to_device(group, std::vector<int>{1});
    for (int call = 0; call < 2; ++call) {
      group.rank() == 1 ? group.all_reduce(values) : group.all_reduce(values, accel::ReduceOp::sum, group.stream());
    }
    CHECK(group.to_host(values)[0] == 9);
  });
}

TEST_CASE("the first exception is rethrown, and the other ranks are told whose it was") {
  for (const int culprit : {0, 2}) {
    const auto body = [culprit](Group& group) {
      if (group.rank() == culprit) {
        group.barrier();
        throw std::out_of_range("no such sample");
      }
      // The culprit's error may overtake even this rank's first barrier.
      check_throws<accel::JobError>(
          [&] {
            for (;;) group.barrier();
          },
          {"rank " + std::to_string(culprit) + " of 3", "no such sample", "barrier #", "failures.cpp:"});
    };
    CHECK_THROWS_WITH_AS(run_ranks(3, body), "no such sample", std::out_of_range);
  }
}

TEST_CASE("a rank that returns early is named, not waited for") {
  for (const int culprit : {0, 1}) {
    const auto body = [culprit](Group& group) {
      if (group.rank() != culprit) (void)group.all_reduce(1);
    };
    check_throws<accel::JobError>([&] { run_ranks(3, body); },
                                  {"rank " + std::to_string(culprit) + " of 3 finished early", "all_reduce #"});
  }
}

TEST_CASE("a rank that does not come is named at the timeout") {
  std::atomic<bool> given_up = false;
  const auto body = [&](Group& group) {
    while (group.rank() == 1 && !given_up) accel::detail::sleep_for(0.01);
    try {
      group.barrier();
    } catch (const accel::TimeoutError&) {
      given_up = true;
      throw;
    }
  };
  check_throws<accel::TimeoutError>([&] { run_ranks(3, body, 2); },
                                    {"after 2 s waiting for rank 1 ", "alive", "barrier #", "ACCEL_TIMEOUT"});
}

TEST_CASE("a live rank in a main-first section may outlast the timeout") {
  run_ranks(
      2,
      [](Group& group) {
        group.main_first([&] { accel::detail::sleep_for(group.is_main() ? 2.5 : 0); });
        CHECK(group.all_reduce(1) == 2);
      },
      2);
}

}  // namespace test::failures
