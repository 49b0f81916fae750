// Sends and receives, and the collectives that are made of them.
#include "training.hpp"

#include <accel/detail/base/clock.hpp>

#include <vector>

namespace test::messages {

using accel::Transfer;

/// What one rank has for another.
Floats letter(std::size_t from, std::size_t to, std::size_t size) { return pattern(size, {from, to}); }

template <class Part>
Floats joined(std::size_t parts, const Part& part) {
  Floats all;
  for (std::size_t i = 0; i < parts; ++i) {
    const Floats next = part(i);
    all.insert(all.end(), next.begin(), next.end());
  }
  return all;
}

/// Runs `call(send, receive, stream...)` on host memory, on device memory, and on a stream.
template <class Call>
void check_every_way(Group& group, const Floats& send, const Floats& expected, const Call& call) {
  Floats on_host(expected.size());
  call(send, on_host);
  CHECK(on_host == expected);

  const auto source = to_device(group, send);
  DeviceBuffer<float> blocking(group.device(), expected.size());
  DeviceBuffer<float> ordered(group.device(), expected.size());
  call(source, blocking);
  call(source, ordered, group.stream());
  CHECK(group.to_host(blocking) == expected);
  CHECK(group.to_host(ordered) == expected);
}

TEST_CASE("all_to_all gives each rank its part of every rank's") {
  on_every_rank_count([](Group& group) {
    const std::size_t me = rank_of(group);
    for (const std::size_t size : {0U, 1U, 20'011U}) {
      check_every_way(group, joined(size_of(group), [&](std::size_t to) { return letter(me, to, size); }),
                      joined(size_of(group), [&](std::size_t from) { return letter(from, me, size); }),
                      [&](const auto& send, auto& receive, auto&... on) { group.all_to_all(send, receive, on...); });
    }
  });
}

TEST_CASE("all_to_all takes parts of any sizes") {
  on_every_rank_count([](Group& group) {
    const std::size_t me = rank_of(group);
    const auto size = [](std::size_t from, std::size_t to) { return (2 * from + to + 1) % 4 * (from == 1 ? 9001 : 3); };
    Indices send_counts;
    for (std::size_t to = 0; to < size_of(group); ++to) send_counts.push_back(size(me, to));
    Indices receive_counts(size_of(group));
    group.all_to_all(send_counts, receive_counts);
    check_every_way(group, joined(size_of(group), [&](std::size_t to) { return letter(me, to, size(me, to)); }),
                    joined(size_of(group), [&](std::size_t from) { return letter(from, me, size(from, me)); }),
                    [&](const auto& send, auto& receive, auto&... on) {
                      group.all_to_all(send, send_counts, receive, receive_counts, on...);
                    });
  });
}

TEST_CASE("scatter gives each rank its part of the root's, in place too") {
  on_every_rank_count([](Group& group) {
    constexpr std::size_t size = 9001;
    const int root = group.size() - 1;
    Floats all =
        group.rank() == root ? joined(size_of(group), [](std::size_t to) { return letter(0, to, size); }) : Floats();
    const Floats expected = letter(0, rank_of(group), size);
    check_every_way(group, all, expected,
                    [&](const auto& send, auto& receive, auto&... on) { group.scatter(send, receive, root, on...); });
    all.resize(size_of(group) * size);
    const std::span mine(&all[rank_of(group) * size], size);
    group.scatter(all, mine, root);
    CHECK(Floats(mine.begin(), mine.end()) == expected);
  });
}

TEST_CASE("a batch passes values round a ring") {
  on_every_rank_count([](Group& group) {
    const int next = (group.rank() + 1) % group.size();
    const int previous = (group.rank() + group.size() - 1) % group.size();
    for (const std::size_t size : {0U, 3U, group.size() == 2 ? 300'007U : 20'011U}) {
      check_every_way(group, letter(rank_of(group), 0, size), letter(static_cast<std::size_t>(previous), 0, size),
                      [&](const auto& send, auto& receive, auto&... on) {
                        group.send_receive({Transfer::send(send, next), Transfer::receive(receive, previous)}, on...);
                      });
    }
  });
}

TEST_CASE("a rank that is late for a ring may still allocate") {
  run_ranks(
      rank_counts().back(),
      [](Group& group) {
        for (int turn = 0; turn < 2; ++turn) {
          if (group.rank() == 2) accel::detail::sleep_for(0.1);
          const auto mine = to_device(group, std::vector{group.rank()});
          DeviceBuffer<int> theirs(group.device(), 1);
          const int previous = (group.rank() + group.size() - 1) % group.size();
          group.send_receive(
              {Transfer::send(mine, (group.rank() + 1) % group.size()), Transfer::receive(theirs, previous)});
          CHECK(group.to_host(theirs)[0] == previous);
        }
      },
      20);
}

TEST_CASE("only a message's two ranks take part, and one's batch may be several calls of the other") {
  run_ranks(3, [](Group& group) {
    for (int idle = 0; idle < 3; ++idle) {
      const int first = (idle + 1) % 3;
      const int second = (idle + 2) % 3;
      const Floats request = letter(1, 2, 30'000);
      const std::array header{7, idle};
      Floats answer(request.size());
      if (group.rank() == first) {
        group.send_receive(
            {Transfer::receive(answer, second), Transfer::send(header, second), Transfer::send(request, second)});
        CHECK(answer == times(request, 2));
      } else if (group.rank() == second) {
        std::array<int, 2> heard{};
        group.receive(heard, first);
        group.receive(answer, first);
        group.send(times(answer, 2), first);
        CHECK(heard == header);
      }
    }
  });
}

TEST_CASE("a pipeline in a sub-group numbers its ranks as that group does") {
  run_ranks(3, [](Group& world) {
    Group reversed = world.split(0, -world.rank());
    auto values = to_device(world, Floats(5, static_cast<float>(world.rank())));
    const int stage = reversed.rank();
    if (stage > 0) reversed.receive(values, stage - 1, reversed.stream());
    if (stage < 2) reversed.send(values, stage + 1, reversed.stream());
    CHECK(world.to_host(values) == Floats(5, 2));
  });
}

TEST_CASE("host memory is sent as the stream's earlier work leaves it") {
  run_ranks(2, [](Group& group) {
    accel::PinnedBuffer<float, Group::Device> pinned(group.device(), 1);
    const auto value = to_device(group, Floats{5});
    const std::span on_host(pinned.data(), 1);
    if (group.rank() == 0) group.stream().copy(pinned.data(), value.data(), sizeof(float));
    group.rank() == 0 ? group.send(on_host, 1) : group.receive(on_host, 0);
    CHECK(on_host[0] == 5);
  });
}

TEST_CASE("items that are not numbers are counted as items") {
  run_ranks(2, [](Group& group) {
    using Pair = std::array<short, 3>;
    const auto me = static_cast<short>(group.rank());
    const std::vector<Pair> send{{me, 0, 1}, {me, 1, 2}, {me, 1, 3}};
    std::vector<Pair> receive(me == 0 ? 2 : 4);
    group.all_to_all(send, Indices{1, 2}, receive, Indices(2, receive.size() / 2));
    CHECK(receive.back() == (me == 0 ? Pair{1, 0, 1} : Pair{1, 1, 3}));
  });
}

TEST_CASE("bad arguments of a message or its collectives are refused, and the group stays usable") {
  run_ranks(2, [](Group& group) {
    const auto refused = [](const auto& call, std::string_view why) {
      check_throws<accel::UsageError>(call, {why, "messages.cpp:"});
    };
    const int other = 1 - group.rank();
    Floats two(2);
    Floats three(3);
    refused([&] { group.send(two, 2); }, "names rank 2");
    refused([&] { group.receive(two, -1); }, "names rank -1");
    refused([&] { group.send(two, group.rank()); }, "what it sends to it");
    refused([&] { group.send(std::span<float>(static_cast<float*>(nullptr), 1), other); }, "null pointer");
    refused([&] { group.send_receive({Transfer::send(two, other), Transfer::receive(std::span(&two[1], 1), other)}); },
            "Keep them apart");
    refused([&] { group.all_to_all(three, Floats(3)); }, "2 equal parts");
    refused([&] { group.all_to_all(Indices(3), Indices(3)); }, "cannot cut 3 items");
    refused([&] { group.all_to_all(two, Floats(4)); }, "Make receive hold 2");
    refused([&] { group.all_to_all(two, two); }, "Keep them apart");
    refused([&] { group.all_to_all(three, Indices{3}, two, Indices{1, 1}); }, "1 send counts for 2 ranks");
    refused([&] { group.all_to_all(three, Indices{1, 1}, two, Indices{1, 1}); }, "less than the 3 items of send");
    refused([&] { group.all_to_all(three, Indices{1, 2}, two, Indices{SIZE_MAX, 3}); },
            "more than the 2 items of receive");
    refused([&] { group.scatter(three, two, group.rank()); }, "Make send hold 4");
    refused([&] { group.scatter(two, Floats(1), 2); }, "has root 2");
    if (!Group::Device::host_memory) {
      refused([&] { group.send_receive({Transfer::send(two, other)}, group.stream()); }, "needs device memory");
    }
    CHECK(group.all_reduce(1) == 2);
  });
}

}  // namespace test::messages
