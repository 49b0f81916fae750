// What goes wrong among sub-groups, messages and several models.
#include "training.hpp"

#include <accel/detail/base/clock.hpp>

#include <atomic>
#include <memory>
#include <stdexcept>
#include <vector>

namespace test::group_failures {

TEST_CASE("a mismatch in one group is told to all, with the job's ranks") {
  check_all_are_told<accel::MismatchError>(
      [](Group& world) {
        Group part = world.split(world.rank() == 0 ? 1 : 0);
        if (world.rank() != 0) part.all_reduce(Floats(rank_of(world)));
        world.barrier();
      },
      {"rank 1: all_reduce #", "(1 x f32", "rank 2: all_reduce #", "(2 x f32", "in the group of ranks 1-2"});
}

TEST_CASE("a rank that fails in one group is named in all, with its own error") {
  const auto body = [](Group& world) {
    const auto work = [&] {
      const std::unique_ptr<Group, decltype([](Group*) { accel::detail::sleep_for(0.3); })> slow_to_unwind(&world);
      Group part = world.split(world.rank() == 0 ? 1 : 0);
      if (world.rank() == 1) throw std::out_of_range("no such sample");
      for (;;) part.barrier();
    };
    world.rank() == 1 ? work() : check_throws<accel::JobError>(work, {"rank 1 of 3", "no such sample"});
  };
  CHECK_THROWS_AS(run_ranks(3, body), std::out_of_range);
}

TEST_CASE("a rank that destroys a group which another still uses is named") {
  check_all_are_told<accel::JobError>(
      [](Group& world) {
        {
          Group part = world.split(world.rank() == 0 ? 1 : 0);
          if (world.rank() == 1) (void)part.all_reduce(1);
        }
        world.barrier();
      },
      {"rank 2 of 3 left its group early", "rank 1 needs it for all_reduce #", "in the group of ranks 1-2"});
}

TEST_CASE("a timeout follows the wait from group to group") {
  std::atomic<bool> given_up = false;
  const auto body = [&](Group& world) {
    Group low = world.split(world.rank() == 2 ? 1 : 0);
    Group high = world.split(world.rank() == 0 ? 1 : 0);
    while (world.rank() == 2 && !given_up) accel::detail::sleep_for(0.01);
    try {
      if (world.rank() == 1) accel::detail::sleep_for(1), high.barrier();
      low.barrier();
    } catch (const accel::TimeoutError&) {
      given_up = true;
      throw;
    }
  };
  check_throws<accel::TimeoutError>([&] { run_ranks(3, body, 3); },
                                    {"rank 0 of 3", "waiting for rank 1 (", "which waits for rank 2 ("});
}

TEST_CASE("two models' gradients are never added together") {
  check_all_are_told<accel::MismatchError>(
      [](Group& group) {
        Buckets first(group, {{"a", {4}}});
        Buckets second(group, {{"a", {4}}});
        for (Buckets* model : group.rank() == 1 ? std::array{&second, &first} : std::array{&first, &second})
          model->finish();
        group.barrier();
      },
      {"for a gradient bucket at group_failures.cpp:", "for a gradient bucket of model 2 at group_failures.cpp:"});
}

TEST_CASE("a send and a receive that disagree are shown to all") {
  const auto pair_of = [](const auto& sent, const auto& received) {
    return [=](Group& group) {
      if (group.rank() == 1) group.send(sent, 2);
      if (auto room = received; group.rank() == 2) group.receive(room, 1);
      group.barrier();
    };
  };
  check_all_are_told<accel::MismatchError>(
      pair_of(Floats(8), Floats(9)),
      {"about a message",
       "rank 1: send #1 (8 x f32, from 1 to 2) at group_failures.cpp:", "rank 2: receive #1 (9 x f32"});
  check_all_are_told<accel::MismatchError>(pair_of(Floats(8), std::vector<int>(8)), {"8 x f32", "8 x i32"});
  check_all_are_told<accel::MismatchError>(pair_of(Floats(), Floats(1)), {"(0 x f32", "(1 x f32"});
}

TEST_CASE("ranks that disagree about an all_to_all or a scatter are shown both calls") {
  check_all_are_told<accel::MismatchError>(
      [](Group& group) {
        const std::size_t size = group.rank() == 1 ? 6 : 3;
        group.all_to_all(Floats(size), Floats(size));
      },
      {"all_to_all #", "(1 x f32", "(2 x f32"});
  check_all_are_told<accel::MismatchError>([](Group& group) { group.scatter(Floats(3), Floats(1), group.rank() / 2); },
                                           {"scatter #", "root 0", "root 1"});
  check_all_are_told<accel::MismatchError>(
      [](Group& group) {
        const std::size_t from_0 = group.rank() == 2 ? 5 : 1;
        group.all_to_all(Floats(3), Indices{1, 1, 1}, Floats(from_0 + 2), Indices{from_0, 1, 1});
        group.barrier();
      },
      {"send #1 (1 x f32, from 0 to 2) for all_to_all", "receive #1 (5 x f32"});
}

TEST_CASE("a message is never taken for a part of a collective") {
  const auto body = [](Group& group) {
    DeviceBuffer<float> one(group.device(), 1);
    DeviceBuffer<float> two(group.device(), 2);
    if (group.rank() == 0) group.send(one, 1, group.stream());
    group.scatter(two, one, 0, group.stream());
    if (group.rank() == 1) group.receive(one, 0, group.stream());
    group.barrier();
  };
  check_throws<accel::TimeoutError>([&] { run_ranks(2, body, 2); }, {"a deadlock"});
}

TEST_CASE("a peer that has finished is named, and so is one that does not come") {
  const auto leaves = [](Group& group) {
    if (Floats room(1); group.rank() == 1) group.receive(room, 2);
  };
  check_throws<accel::JobError>([&] { run_ranks(3, leaves); },
                                {"rank 2 of 3 finished early, after 0 messages", "rank 1 needs it for receive #1"});
  std::atomic<bool> given_up = false;
  const auto stays_away = [&](Group& group) {
    try {
      if (group.rank() == 0) group.send(Floats(1), 2);
    } catch (const accel::TimeoutError&) {
      given_up = true;
      throw;
    }
    while (!given_up) accel::detail::sleep_for(0.01);
  };
  check_throws<accel::TimeoutError>([&] { run_ranks(3, stays_away, 2); },
                                    {"gave up on send #1", "waiting for rank 2 ("});
}

}  // namespace test::group_failures
