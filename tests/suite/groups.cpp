// Sub-groups.
#include "training.hpp"

#include <memory>
#include <vector>

namespace test::groups {

using Ints = std::vector<int>;

Ints members_of(Group& group, int mine) {
  Ints all(size_of(group));
  group.all_gather(std::array{mine}, all);
  return all;
}

TEST_CASE("split groups the ranks by colour, in the order of their keys and then of their ranks") {
  on_every_rank_count([](Group& world) {
    Group parity = world.split(-(world.rank() % 2), -(world.rank() / 4));
    Ints expected;
    for (const int rank : {4, 5, 6, 7, 0, 1, 2, 3}) {
      if (rank < world.size() && rank % 2 == world.rank() % 2) expected.push_back(rank);
    }
    CHECK(members_of(parity, world.rank()) == expected);
    CHECK(expected.at(rank_of(parity)) == world.rank());

    Group nested = parity.split(parity.rank() / 2);
    const auto first = expected.begin() + parity.rank() / 2 * 2;
    CHECK(members_of(nested, world.rank()) == Ints(first, first + std::min<std::ptrdiff_t>(2, expected.end() - first)));
    CHECK(world.all_reduce(1) == world.size());
  });
}

TEST_CASE("split_by_host gives the ranks of this host") {
  on_every_rank_count([](Group& world) {
    Group host = world.split_by_host();
    const accel::World all = world.world();
    CHECK(host.world() == accel::World{all.local_rank, all.local_size, all.local_rank, all.local_size});
    CHECK(host.all_reduce(1) == all.local_size);
  });
}

TEST_CASE("each group has a sequence of its own, and all share the rank's stream") {
  run_ranks(3, [](Group& world) {
    Group part = world.split(world.rank() == 1 ? 1 : 0);
    CHECK(&part.stream() == &world.stream());
    auto values = to_device(world, Floats(40'000, 1));
    for (int turn = 0; turn < 3 + world.rank() % 2; ++turn)
      part.all_reduce(values, accel::ReduceOp::sum, part.stream());
    world.all_reduce(values, accel::ReduceOp::sum, world.stream());
    CHECK(world.to_host(values) == Floats(40'000, 17));
  });
}

TEST_CASE("groups may be made again and again, and may outlive the one that they were split from") {
  run_ranks(3, [](Group& world) {
    for (int turn = 0; turn < 3; ++turn) {
      std::unique_ptr<Group> all(new Group(world.split(0)));
      Group pair = all->split(world.rank() == turn ? 1 : 0);
      all.reset();
      CHECK(pair.all_reduce(world.rank()) == (world.rank() == turn ? turn : 3 - turn));
    }
  });
}

TEST_CASE("a model is trained by its group alone") {
  run_ranks(3, [](Group& world) {
    Group part = world.split(world.rank() == 0 ? 1 : 0);
    auto weight = to_device(part, Floats{0});
    Ddp ddp(part, {{"weight", {1}, weight.data()}});
    accel::Sgd optimizer(ddp, {.lr = 1.0});
    for (int step = 0; step < 2 + part.size(); ++step) {
      const Pass pass = ddp.backward_pass();
      write(part, pass.grad(0), {static_cast<float>(1 + world.rank())});
      pass.ready(0);
      ddp.step(optimizer);
    }
    CHECK(part.to_host(weight) == Floats{world.rank() == 0 ? -3.0F : -10.0F});
  });
}

}  // namespace test::groups
