// What only Shm does: parts that lie anywhere, and two ranks that trade their staging slots.
#include <suite/suite.hpp>

#include <accel/detail/comm/executor.hpp>
#include <accel/detail/comm/shm/combine.hpp>
#include <accel/detail/comm/shm/rounds.hpp>

#include <cstdint>
#include <span>
#include <vector>

namespace test::scattered {

using accel::detail::Operation;
using accel::detail::Range;

/// Cuts `values` into ranges of random lengths, empty ones too.
std::vector<Range> cut(std::vector<std::int64_t>& values, std::uint64_t seed) {
  const accel::KeyedRandom random({.seed = seed});
  std::vector<Range> ranges;
  for (std::size_t at = 0; at < values.size(); at += ranges.back().count) {
    const std::uint64_t bits = random.bits(ranges.size());
    ranges.push_back({&values[at], std::min(bits / 2 % (bits % 2 == 0 ? 3 : 9000), values.size() - at)});
  }
  return ranges;
}

std::vector<std::int64_t> multiples(std::size_t count, std::size_t factor) {
  std::vector<std::int64_t> values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = static_cast<std::int64_t>((i + count) * factor);
  return values;
}

TEST_CASE("unequal parts are reduced and gathered where they lie, however each rank cuts them") {
  constexpr std::size_t slot = accel::detail::Rounds::slot_bytes / 8;
  using Sizes = std::vector<std::size_t>;
  for (const Sizes& sizes : {Sizes{2 * slot + 3, slot - 5}, Sizes{0, 2 * slot}, Sizes{2, 1}, Sizes{7, 0, slot + 1}}) {
    run_ranks(static_cast<int>(sizes.size()), [&](Group& group) {
      const std::size_t rank = rank_of(group);
      std::vector<std::vector<std::int64_t>> values(sizes.size());
      accel::detail::Parts parts;
      for (std::size_t r = 0; r < sizes.size(); ++r) {
        values[r] = multiples(sizes[r], rank + 1);
        parts.push_back(cut(values[r], 10 * rank + r));
      }
      const std::size_t total = sizes.size() * (sizes.size() + 1) / 2;
      for (const Operation operation : {Operation::reduce_scatter, Operation::all_gather}) {
        group.executor().complete(
            {.call = {.operation = operation, .type = accel::DataType::i64, .count = 1}, .parts = &parts}, true);
        for (std::size_t r = 0; r < sizes.size(); ++r) {
          INFO(name_of(operation), " on rank ", rank, ", part ", r, " of ", sizes[r]);
          CHECK((values[r] == multiples(sizes[r], r == rank || operation == Operation::all_gather ? total : rank + 1)));
        }
      }
    });
  }
}

TEST_CASE("two ranks stay in step through any mix of calls and sizes") {
  run_ranks(2, [](Group& group) {
    const accel::KeyedRandom random({.seed = 1});
    for (std::uint64_t call = 0; call < 90; ++call) {
      const std::size_t count = std::array<std::size_t, 6>{3, 7, 900, 1025, 32'769, 33'000}[random.bits(3 * call) % 6];
      const std::size_t root = random.bits(3 * call + 1) % 2;
      const std::uint64_t kind = random.bits(3 * call + 2) % 3;
      const std::size_t own = rank_of(group) + 1;
      auto values = multiples(count, own);
      if (kind == 0) group.all_reduce(values);
      if (kind == 1) group.broadcast(values, static_cast<int>(root));
      if (kind == 2) group.reduce(values, accel::ReduceOp::sum, static_cast<int>(root));
      INFO("call ", call, " of kind ", kind, " with ", count);
      CHECK((values == multiples(count, kind == 1 ? root + 1 : kind == 0 || own == root + 1 ? 3 : own)));
    }
  });
}

TEST_CASE("a sum too large for the cache is right, staged and in place") {
  run_ranks(2, [](Group& group) {
    const std::size_t count = accel::detail::uncached_bytes / sizeof(float) + 33;
    auto shared = group.make_buffer<float>(count);
    std::vector<float> plain(count);
    for (float* const values : {plain.data(), shared.data()}) {
      for (std::size_t i = 0; i < count; i += 32) values[i] = static_cast<float>(i + rank_of(group));
      group.all_reduce(std::span(values, count));
      std::size_t wrong = 0;
      for (std::size_t i = 0; i < count; i += 32) wrong += values[i] != static_cast<float>(2 * i + 1) ? 1 : 0;
      CHECK(wrong == 0);
    }
  });
}

}  // namespace test::scattered
