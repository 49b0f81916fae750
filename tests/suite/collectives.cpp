#include "suite.hpp"

#include <accel/detail/base/clock.hpp>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

namespace test::collectives {

using accel::DeviceSpan;
using accel::ReduceOp;

// Small whole numbers, so that every type and every order of summation gives the exact result.
double input(std::size_t rank, std::size_t i, ReduceOp op) {
  return static_cast<double>(op == ReduceOp::product ? 1 + (rank + i) % 3 / 2 : (rank * 7 + i * 3 + i / 29) % 13);
}

double reduced(std::size_t ranks, std::size_t i, ReduceOp op) {
  double result = input(0, i, op);
  for (std::size_t rank = 1; rank < ranks; ++rank) {
    const double next = input(rank, i, op);
    if (op == ReduceOp::min || op == ReduceOp::max) {
      result = op == ReduceOp::min ? std::min(result, next) : std::max(result, next);
    } else {
      result = op == ReduceOp::product ? result * next : result + next;
    }
  }
  return op == ReduceOp::mean ? result / static_cast<double>(ranks) : result;
}

template <class T>
T element(double value) {
  if constexpr (sizeof(T) == 2) {
    return T(static_cast<float>(value));
  } else {
    return static_cast<T>(value);
  }
}

template <class T>
std::vector<T> inputs(std::size_t rank, std::size_t count, ReduceOp op = ReduceOp::sum) {
  std::vector<T> values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = element<T>(input(rank, i, op));
  return values;
}

/// How many of `values` are not the reduction at `first` onwards.
template <class T>
std::size_t wrong(const std::vector<T>& values, std::size_t ranks, ReduceOp op, std::size_t first = 0) {
  const double tolerance = op != ReduceOp::mean || sums_in_float ? 0 : sizeof(T) == 2 ? 0.02 : 1e-6;
  std::size_t count = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto expected = static_cast<double>(element<T>(reduced(ranks, first + i, op)));
    count += std::abs(static_cast<double>(values[i]) - expected) <= tolerance * expected ? 0 : 1;
  }
  return count;
}

TEST_CASE_TEMPLATE("every reduction is right in every type", T, float, double, accel::half, accel::bfloat16,
                   std::int32_t, std::int64_t, std::uint8_t) {
  on_every_rank_count([](Group& group) {
    const std::size_t ranks = size_of(group);
    for (const ReduceOp op : {ReduceOp::sum, ReduceOp::mean, ReduceOp::min, ReduceOp::max, ReduceOp::product}) {
      if (op == ReduceOp::mean && std::is_integral_v<T>) continue;
      for (const std::size_t count : {0U, 1U, 77U}) {
        INFO(accel::name_of(op), " of ", count);
        auto data = inputs<T>(rank_of(group), count, op);
        group.all_reduce(data, op);
        CHECK(wrong(data, ranks, op) == 0);

        const auto whole = to_device(group, inputs<T>(rank_of(group), count * ranks, op));
        DeviceBuffer<T> part(group.device(), count);
        group.reduce_scatter(whole, part, op, group.stream());
        CHECK(wrong(group.to_host(part), ranks, op, rank_of(group) * count) == 0);
      }
    }
  });
}

// NCCL's own mean over one rank leaves out the last elements at these counts.
TEST_CASE_TEMPLATE("a mean over one rank writes every element", T, float, accel::half) {
  run_ranks(1, [](Group& group) {
    for (const std::size_t count : {4097U, 8193U, 131103U}) {
      CAPTURE(count);
      const std::vector<T> ones(count, T(1.0F));
      const auto count_ones = [](const auto& values) {
        return static_cast<std::size_t>(std::ranges::count_if(values, [](float x) { return x == 1; }));
      };
      auto on_host = ones;
      group.all_reduce(on_host, ReduceOp::mean);
      CHECK(count_ones(on_host) == count);

      const auto send = to_device(group, ones);
      DeviceBuffer<T> all(group.device(), count), part(group.device(), count);
      group.all_reduce(send, all, ReduceOp::mean);
      group.reduce_scatter(send, part, ReduceOp::mean, group.stream());
      CHECK(count_ones(group.to_host(all)) == count);
      CHECK(count_ones(group.to_host(part)) == count);
    }
  });
}

// The counts straddle a flag's cache line, the one-round limit and a staging slot.
TEST_CASE("every collective is right at awkward sizes, in host and device memory") {
  on_every_rank_count([](Group& group) {
    const std::size_t ranks = size_of(group);
    const std::size_t rank = rank_of(group);
    const int root = group.size() - 1;
    for (const std::size_t count : {0U, 6U, 7U, 1366U, ranks < 8 ? 16385U : 2049U}) {
      CAPTURE(count);
      const auto mine = inputs<double>(rank, count);
      std::vector<double> sum(count);
      group.all_reduce(mine, sum);
      CHECK(wrong(sum, ranks, ReduceOp::sum) == 0);

      auto on_device = to_device(group, mine);
      group.reduce(on_device, ReduceOp::sum, root);
      CHECK(group.to_host(on_device) == (group.rank() == root ? sum : mine));
      auto on_host = mine;
      group.reduce(on_host, ReduceOp::sum, root);
      CHECK(on_host == (group.rank() == root ? sum : mine));

      group.broadcast(on_device, root, group.stream());
      group.broadcast(on_host, root);
      CHECK(group.to_host(on_device) == sum);
      CHECK(on_host == sum);

      std::vector<double> all(count * ranks);
      group.all_gather(mine, all);
      for (std::size_t from = 0; from < ranks; ++from) {
        CHECK(
            std::equal(all.data() + from * count, all.data() + (from + 1) * count, inputs<double>(from, count).data()));
      }

      group.reduce_scatter(inputs<double>(rank, count * ranks), on_host);
      CHECK(wrong(on_host, ranks, ReduceOp::sum, rank * count) == 0);
    }
  });
}

TEST_CASE("reduce_scatter then all_gather, both in place, make an all_reduce") {
  on_every_rank_count([](Group& group) {
    constexpr std::size_t count = 5003;
    auto whole = to_device(group, inputs<float>(rank_of(group), count * size_of(group)));
    const auto part = whole.device_span().subspan(rank_of(group) * count, count);
    group.reduce_scatter(whole, part, ReduceOp::sum, group.stream());
    group.all_gather(part, whole, group.stream());
    CHECK(wrong(group.to_host(whole), size_of(group), ReduceOp::sum) == 0);
  });
}

TEST_CASE("a host array larger than any staging buffer is reduced whole") {
  run_ranks(3, [](Group& group) {
    auto data = inputs<std::int64_t>(rank_of(group), 140'001);
    group.all_reduce(data);
    CHECK(wrong(data, 3, ReduceOp::sum) == 0);
  });
}

TEST_CASE("unaligned pointers work, and their neighbours are left alone") {
  on_every_rank_count([](Group& group) {
    constexpr std::size_t count = 1001;
    const std::size_t offset = 1 + rank_of(group) % 3;
    std::vector<float> padded(count + 8, -1);
    std::ranges::copy(inputs<float>(rank_of(group), count), padded.data() + offset);
    auto buffer = to_device(group, padded);
    const auto inner = buffer.device_span().subspan(offset, count);
    group.all_reduce(inner);
    CHECK(wrong(group.to_host(inner), size_of(group), ReduceOp::sum) == 0);
    CHECK(std::ranges::count(group.to_host(buffer), -1.0F) == 8);
  });
}

TEST_CASE("all ranks end with the same bits, though the sum rounds") {
  on_every_rank_count([](Group& group) {
    const accel::KeyedRandom random({.sample = rank_of(group)});
    std::vector<float> data(9001);
    for (std::size_t i = 0; i < data.size(); ++i)
      data[i] = std::exp(20 * random.uniform(i)) * (i % 2 == 0 ? 1.F : -1.F);
    group.all_reduce(data);
    for (const auto& theirs : group.gather(data)) CHECK(theirs == data);
  });
}

TEST_CASE("gather takes any lengths and any plain type, to all ranks or to one") {
  on_every_rank_count([](Group& group) {
    const auto text_of = [](std::size_t rank) {
      return std::string(rank == 1 ? 700'000 : rank * 5, static_cast<char>('a' + rank));
    };
    const auto texts = group.gather(text_of(rank_of(group)));
    REQUIRE(texts.size() == size_of(group));
    for (std::size_t rank = 0; rank < texts.size(); ++rank) {
      CHECK((std::string(texts[rank].begin(), texts[rank].end()) == text_of(rank)));
    }

    using Triple = std::array<std::int16_t, 3>;
    const auto mine = to_device(group, std::vector<Triple>(rank_of(group), {1, 2, 3}));
    const auto triples = group.gather(mine, group.size() - 1);
    REQUIRE(triples.size() == (group.rank() == group.size() - 1 ? size_of(group) : 0));
    for (std::size_t rank = 0; rank < triples.size(); ++rank)
      CHECK(triples[rank] == std::vector<Triple>(rank, {1, 2, 3}));
  });
}

TEST_CASE("collectives on different streams keep their order and their streams' order") {
  on_every_rank_count([](Group& group) {
    auto side = group.device().make_stream(accel::StreamUse::compute);
    auto handed_over = group.device().make_event();
    auto first = to_device(group, std::vector<std::int64_t>(300, 1));
    DeviceBuffer<std::int64_t> second(group.device(), first.size());
    for (int turn = 0; turn < 3; ++turn) group.all_reduce(first, ReduceOp::sum, side);
    side.copy(second.data(), first.data(), first.size() * sizeof(std::int64_t));
    side.record(handed_over);
    group.stream().wait(handed_over);
    group.all_reduce(second, first, ReduceOp::sum, group.stream());
    const std::int64_t n = group.size();
    CHECK(group.to_host(first) == std::vector<std::int64_t>(300, n * n * n * n));
  });
}

TEST_CASE("no rank passes a barrier before all have reached it, and main_first runs rank 0 first") {
  std::atomic<int> arrived = 0;
  on_every_rank_count([&](Group& group) {
    if (group.is_main()) arrived = 0;
    group.barrier();
    if (group.rank() == group.size() - 1) accel::detail::sleep_for(0.02);
    ++arrived;
    group.barrier();
    CHECK(arrived == group.size());
    group.barrier();
    group.main_first([&] {
      if (group.is_main()) accel::detail::sleep_for(0.02);
      CHECK((arrived++ == group.size()) == group.is_main());
    });
    CHECK(arrived == 2 * group.size());
    CHECK(group.any(group.rank() == group.size() - 1));
    CHECK_FALSE(group.any(false));
  });
}

TEST_CASE("a collective on host memory comes after the stream's copy into it") {
  run_ranks(2, [](Group& group) {
    const auto source = to_device(group, std::vector{21});
    accel::PinnedBuffer<int, Group::Device> pinned(group.device(), 1);
    group.stream().copy(pinned.data(), source.data(), sizeof(int));
    group.all_reduce(std::span(pinned.data(), 1));
    CHECK(*pinned.data() == 42);
    group.synchronize();
  });
}

TEST_CASE("a misused collective says what is wrong, and the group goes on") {
  run_ranks(2, [](Group& group) {
    using accel::UsageError;
    std::vector<int> five(5);
    std::vector<int> nine(9);
    check_throws<UsageError>([&] { group.all_gather(five, nine); },
                             {"of 2: all_gather at collectives.cpp:", "hold 10"});
    check_throws<UsageError>([&] { group.reduce_scatter(nine, five); }, {"Make send hold 10"});
    check_throws<UsageError>([&] { group.all_reduce(five, nine); }, {"sends 5", "receive 9"});
    check_throws<UsageError>([&] { group.broadcast(five, 2); }, {"root 2", "0 to 1"});
    check_throws<UsageError>([&] { (void)group.gather(five, -1); }, {"root -1"});
    check_throws<UsageError>([&] { group.all_reduce(five, ReduceOp::mean); }, {"mean of i32"});
    check_throws<UsageError>([&] { group.all_reduce(DeviceSpan<float>(nullptr, 3)); }, {"null pointer"});
    check_throws<UsageError>([&] { group.all_reduce(std::span(nine).first(5), std::span(nine).last(5)); }, {"overlap"});
    check_throws<UsageError>([&] { group.all_reduce(std::span(nine).last(5), std::span(nine).first(5)); }, {"overlap"});
    check_throws<UsageError>([&] { group.copy(five, nine); }, {"5 items", "room for 9"});
    CHECK(group.all_reduce(1) == 2);
  });
}

}  // namespace test::collectives
