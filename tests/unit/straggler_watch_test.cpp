#include <accel/detail/step/straggler_watch.hpp>

#include <doctest/doctest.h>
#include <algorithm>
#include <functional>
#include <vector>

namespace {

/// Plays 400 steps in which `busy(rank, step)` seconds of work end in an allreduce of 5 ms. Returns all that was found.
std::vector<accel::detail::Stragglers> watch_steps(int ranks, const std::function<double(int, int)>& busy) {
  accel::detail::StragglerWatch watch(static_cast<std::size_t>(ranks));
  std::vector<accel::detail::Stragglers> found;
  std::vector<double> waited(static_cast<std::size_t>(ranks), 7);
  double time = 0;
  for (int step = 0; step < 400; ++step) {
    double longest = 0;
    for (int rank = 0; rank < ranks; ++rank) longest = std::max(longest, busy(rank, step));
    for (int rank = 0; rank < ranks; ++rank)
      waited[static_cast<std::size_t>(rank)] += longest - busy(rank, step) + 5e-3;
    if (const auto one = watch.add_step(waited, time += longest + 5e-3)) found.push_back(*one);
  }
  return found;
}

}  // namespace

TEST_CASE("a rank that is slow in every step is found once, with its delay") {
  for (const int ranks : {2, 3, 8}) {
    const auto found = watch_steps(ranks, [](int rank, int step) { return rank == 1 && step > 100 ? 0.075 : 0.045; });
    REQUIRE(found.size() == 1);
    CHECK(found[0].ranks == std::vector{1});
    CHECK(found[0].describe(1).starts_with(" keeps the others waiting for 30 ms of each step's 80 ms."));
  }
}

TEST_CASE("all ranks of a slow host are found, and so is a loader that stalls now and then") {
  CHECK(watch_steps(4, [](int rank, int) { return rank >= 2 ? 0.1 : 0.05; }).at(0).ranks == std::vector{2, 3});
  const auto stalls = [](int rank, int step) { return rank == 0 && step % 5 == 0 ? 0.5 : 0.05; };
  CHECK(watch_steps(4, stalls).at(0).ranks == std::vector{0});
}

TEST_CASE("a small lag, a rare evaluation and batches of uneven length make no straggler") {
  CHECK(watch_steps(4, [](int rank, int) { return rank == 1 ? 0.055 : 0.05; }).empty());
  CHECK(watch_steps(4, [](int rank, int step) { return rank == 0 && step % 50 == 0 ? 60 : 0.05; }).empty());
  CHECK(watch_steps(4, [](int rank, int step) { return rank == step % 4 ? 0.2 : 0.05; }).empty());
}
