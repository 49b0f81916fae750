#include <suite/suite.hpp>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace test::hosts {

TEST_CASE("collectives larger than the staging buffer cross any layout of hosts") {
  constexpr std::size_t count = 600'001;
  for (const std::vector<int>& layout : {std::vector{0, 0, 0}, {0, 1, 2}, {0, 1, 1}}) {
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

TEST_CASE("each rank knows its place on its own host") {
  run_on_hosts({0, 1, 1, 0, 1}, [](Group& group) {
    CHECK(group.world().local_rank == std::vector{0, 0, 1, 1, 2}[rank_of(group)]);
    CHECK(group.world().local_size == std::vector{2, 3, 3, 2, 3}[rank_of(group)]);
  });
}

}  // namespace test::hosts
