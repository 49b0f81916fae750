#include <suite/suite.hpp>

#include <sched.h>
#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace test::hosts {

TEST_CASE("collectives of many pieces cross any layout of hosts") {
  constexpr std::size_t count = 600'001;
  for (const std::vector<int>& layout : {std::vector{0, 0, 0}, {0, 1, 2}, {0, 1, 1}, {0, 1, 0}}) {
    run_on_hosts(layout, [](Group& group) {
      const auto ramp = [](std::int64_t first, std::size_t size, std::int64_t factor = 1) {
        std::vector<std::int64_t> values(size);
        for (std::size_t i = 0; i < size; ++i) values[i] = factor * (first + static_cast<std::int64_t>(i));
        return values;
      };
      const std::int64_t mine = group.rank() * std::int64_t{count};
      std::vector<std::int64_t> whole(3 * count);
      group.all_gather(ramp(mine, count), whole);
      CHECK((whole == ramp(0, 3 * count)));

      std::vector<std::int64_t> part(count);
      group.reduce_scatter(whole, part);
      CHECK((part == ramp(mine, count, 3)));

      group.broadcast(part, 2);
      group.all_reduce(part);
      CHECK((part == ramp(2 * count, count, 9)));

      group.reduce(part, accel::ReduceOp::sum, 2);
      CHECK((part == ramp(2 * count, count, group.rank() == 2 ? 27 : 9)));

      const auto own = std::span(whole).subspan(rank_of(group) * count, count);
      group.reduce_scatter(whole, own);
      group.all_gather(own, whole);
      CHECK((whole == ramp(0, 3 * count, 3)));
    });
  }
}

TEST_CASE("a mean of fp16 does not overflow between hosts") {
  run_on_hosts({0, 0, 0, 0, 1, 1, 2, 2}, [](Group& group) {
    std::vector values(3, accel::half(30000.0F));
    group.all_reduce(values, accel::ReduceOp::mean);
    CHECK(static_cast<float>(values[2]) == 30000.0F);
  });
}

TEST_CASE("hosts of one rank each add 16-bit values in float, and round once") {
  run_on_hosts({0, 1, 2}, [](Group& group) {
    for (const std::size_t count : {std::size_t{3}, std::size_t{300'001}}) {
      std::vector values(count, accel::bfloat16(group.is_main() ? 256.0F : 1.0F));
      group.all_reduce(values);
      CHECK(std::all_of(values.begin(), values.end(), [](float value) { return value == 258; }));
    }
  });
}

/// Gloo writes with writev, which Linux counts for each thread. A blocking call sends from the caller's.
std::optional<double> bytes_sent(FunctionRef<void()> call) {
  const auto written = [] {
    std::ifstream io("/proc/thread-self/io");
    std::string name;
    double bytes = 0;
    while (io >> name >> bytes && name != "wchar:") continue;
    return io ? std::optional(bytes) : std::nullopt;
  };
  const auto before = written();
  call();
  return before ? std::optional(written().value_or(0) - *before) : std::nullopt;
}

TEST_CASE("a host sends the least that a collective needs" * doctest::skip(!bytes_sent([] {}))) {
  run_on_hosts({0, 0, 1, 1, 2, 2}, [](Group& group) {
    std::vector<float> part(100'000);
    std::vector<float> whole(6 * part.size());
    const double share = group.world().local_rank == 0 ? 2.0 * sizeof(float) * 100'000 : 0;
    const auto sends = [&](double shares, FunctionRef<void()> call) {
      return std::abs(bytes_sent(call).value_or(-1) - shares * share) <= 0.01 * share;
    };
    CHECK(sends(2, [&] { group.reduce_scatter(whole, part); }));
    CHECK(sends(2, [&] { group.all_gather(part, whole); }));
    CHECK(sends(4, [&] { group.all_reduce(whole); }));
    CHECK(sends(group.rank() == 0 ? 2 : 3, [&] { group.reduce(whole, accel::ReduceOp::sum, 1); }));
    CHECK(sends(group.rank() == 0 ? 4 : 1, [&] { group.broadcast(whole, 1); }));
    CHECK(bytes_sent([&] { (void)group.all_reduce(1.0); }) <= 2 * 64);  // One message to each host.
  });
}

TEST_CASE("calls that differ are named, whichever ways their data would go") {
  const std::array calls{+[](Group& group, std::vector<float>& data) { group.all_reduce(data); },
                         +[](Group& group, std::vector<float>& data) { group.all_reduce(std::span(data).first(1)); },
                         +[](Group& group, std::vector<float>& data) { group.broadcast(data, 1); },
                         +[](Group& group, std::vector<float>& data) { group.reduce(data, accel::ReduceOp::sum, 0); }};
  for (std::size_t usual = 0; usual < calls.size(); ++usual) {
    std::atomic<int> returned = 0;
    const auto body = [&](Group& group) {
      std::vector<float> data(2'000'000);
      calls.at((usual + (group.rank() >= 3 ? 1 : 0)) % calls.size())(group, data);
      ++returned;
    };
    CHECK_THROWS_AS(run_on_hosts({0, 1, 1, 2, 2}, body, 20), accel::MismatchError);
    CHECK(returned == 0);
  }
}

TEST_CASE("Gloo's thread cannot preempt the caller, whose own policy stays") {
  const int before = ::sched_getscheduler(0);
  run_on_hosts({0, 1}, [&](Group& group) {
    int batch_threads = 0;
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
      if (::sched_getscheduler(std::stoi(task.path().filename())) == SCHED_BATCH) ++batch_threads;
    }
    group.barrier();
    CHECK(batch_threads >= 2);
    CHECK(::sched_getscheduler(0) == before);
  });
}

TEST_CASE("each rank knows its place on its own host") {
  run_on_hosts({0, 1, 1, 0, 1}, [](Group& group) {
    CHECK(group.world().local_rank == std::vector{0, 0, 1, 1, 2}[rank_of(group)]);
    CHECK(group.world().local_size == std::vector{2, 3, 3, 2, 3}[rank_of(group)]);
  });
}

}  // namespace test::hosts
