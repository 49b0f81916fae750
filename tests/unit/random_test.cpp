#include <accel/core/random.hpp>
#include <accel/data/sampler.hpp>

#include <doctest/doctest.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

namespace test::keyed_random {

using accel::KeyedRandom;

// A resumed run must draw what the unbroken one would have, whichever version of accel resumes it.
static_assert(KeyedRandom({1, 2, 3, 4}).bits(5) == 0xA6ACCEB242790AA0U);

TEST_CASE("keyed random numbers are uniform in [0, 1)") {
  constexpr std::uint64_t draws = 64000;
  const KeyedRandom random({.seed = 3});
  std::array<double, 64> counts{};
  for (std::uint64_t i = 0; i < draws; ++i) ++counts.at(static_cast<std::size_t>(std::floor(random.uniform(i) * 64)));
  double chi_squared = 0;
  for (const double count : counts) chi_squared += (count - 1000) * (count - 1000) / 1000;
  CHECK(chi_squared < 110);  // Chance gives 63, give or take 11.
}

TEST_CASE("neighbouring keys and positions give unrelated numbers") {
  std::vector<std::pair<KeyedRandom, std::uint64_t>> rows{{KeyedRandom({}), 0}, {KeyedRandom({}), 1}};
  for (const accel::RandomKey& key : {accel::RandomKey{1, 0, 0, 0}, {0, 1, 0, 0}, {0, 0, 1, 0}, {0, 0, 0, 1}}) {
    rows.emplace_back(KeyedRandom(key), 0);
  }
  for (std::size_t a = 0; a < rows.size(); ++a) {
    for (std::size_t b = 0; b < a; ++b) {
      int differing = 0;
      for (std::uint64_t i = 0; i < 1000; ++i) {
        differing += std::popcount(rows[a].first.bits(i + rows[a].second) ^ rows[b].first.bits(i + rows[b].second));
      }
      CHECK(std::abs(differing - 32000) < 600);  // The standard deviation is 126.
    }
  }
}

/// The dropout masks of 8 samples in one layer, as a job that starts at `first_step` draws them in step 3.
std::array<std::uint64_t, 8> masks(int ranks, std::size_t first_step, std::uint64_t layer) {
  std::array<std::uint64_t, 8> kept{};
  for (std::size_t index = first_step; index <= 3; ++index) {
    for (int rank = 0; rank < ranks; ++rank) {
      const auto step = accel::DistributedSampler(rank, ranks, {.size = 8, .global_batch = 8}).step(index);
      for (const std::size_t sample : step[0].indices()) {
        const KeyedRandom random({.seed = 1, .epoch = step.epoch(), .sample = sample, .site = layer});
        for (unsigned i = 0; i < 64; ++i) kept[sample] = kept[sample] << 1U | (random.uniform(i) >= 0.5F ? 1U : 0U);
      }
    }
  }
  return kept;
}

TEST_CASE("a dropout mask is its sample's and layer's own, on any rank count and after a resume") {
  const auto alone = masks(1, 0, 0);
  CHECK(masks(4, 0, 0) == alone);
  CHECK(masks(4, 3, 0) == alone);
  for (std::size_t sample = 0; sample < 8; ++sample) {
    CHECK(alone[sample] != alone[(sample + 1) % 8]);
    CHECK(alone[sample] != masks(1, 0, 1)[sample]);
  }
}

}  // namespace test::keyed_random
