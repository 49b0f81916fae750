// Buffers that the group makes: collectives on them give what they give on any other memory.
#include "training.hpp"

#include <array>
#include <cstddef>
#include <vector>

namespace test::group_buffers {

constexpr std::size_t part = 16'411;  // Enough for Shm to read in place.

/// Runs every collective on some place of `memory`, and returns all results.
Floats results_in(Group& group, float* memory) {
  const std::size_t count = part * size_of(group);
  const accel::DeviceSpan whole(memory, count);
  const accel::DeviceSpan other(memory + count, count);
  const accel::DeviceSpan own(memory + rank_of(group) * part, part);
  const accel::DeviceSpan small(other.data(), part);
  const accel::KeyedRandom random({.sample = rank_of(group)});
  Floats input(2 * count);
  for (std::size_t i = 0; i < input.size(); ++i) input[i] = random.uniform(i);
  Floats results;
  const auto run = [&](FunctionRef<void()> call, accel::DeviceSpan<float> result) {
    write(group, memory, input);
    call();
    for (const float value : group.to_host(result)) results.push_back(value);
  };
  run([&] { group.all_reduce(whole); }, whole);
  run([&] { group.all_reduce(whole, other, accel::ReduceOp::mean, group.stream()); }, {memory, 2 * count});
  run([&] { group.reduce_scatter(whole, own); }, own);
  run([&] { group.reduce_scatter(whole, small, accel::ReduceOp::max); }, {memory, 2 * count});
  run([&] { group.all_gather(own, whole); }, whole);
  run([&] { group.all_gather(small, whole); }, whole);
  run([&] { group.broadcast(whole, group.size() - 1); }, whole);
  run([&] { group.reduce(whole, accel::ReduceOp::sum, 0); }, whole);
  return results;
}

TEST_CASE("a group's buffers give the bits that plain memory does, wherever each rank's operands are") {
  on_every_rank_count([](Group& group) {
    const std::size_t count = 2 * part * size_of(group);
    DeviceBuffer<float> plain(group.device(), count);
    const Floats expected = results_in(group, plain.data());

    auto first = group.make_buffer<float>(count + 1 + rank_of(group));
    auto second = group.make_buffer<float>(count);
    CHECK(first.size() == count + 1 + rank_of(group));
    CHECK((group.to_host(second) == Floats(count)));
    CHECK((results_in(group, first.data() + 1) == expected));
    CHECK((results_in(group, first.data() + rank_of(group) % 2) == expected));
    CHECK((results_in(group, group.is_main() ? first.data() : second.data()) == expected));
    CHECK((results_in(group, group.is_main() ? plain.data() : second.data()) == expected));
    if (group.is_main()) first = {group.device(), count};
    CHECK((results_in(group, first.data()) == expected));
    CHECK((results_in(group, second.data()) == expected));
  });
}

TEST_CASE("a group's buffer may be empty on some ranks, and may outlive the group") {
  run_ranks(2, [](Group& group) {
    auto buffer = group.split(0).make_buffer<float>(group.is_main() ? 0 : part);
    CHECK((group.to_host(buffer) == Floats(group.is_main() ? 0 : part)));
    CHECK(group.make_buffer<float>(0).size() == 0);
  });
}

TEST_CASE("making a group's buffer is a collective call on every backend") {
  check_all_are_told<accel::MismatchError>(
      [](Group& group) { group.is_main() ? (void)group.make_buffer<float>(1) : group.barrier(); }, {"for a buffer"});
}

}  // namespace test::group_buffers
