#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "error_of.hpp"
#include "lone_model.hpp"

namespace seq2seq::test {
namespace {

using accel::DataType;

float norm_of(const std::vector<float>& values) {
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0F));
}

/// The loss's slope as one tensor moves along the unit vector `direction`.
float slope(LoneModel& lone, std::size_t tensor, const std::vector<float>& direction, float step) {
  float* weights = master_of(lone.model.parameters()[tensor]);
  const std::vector<float> before(weights, weights + direction.size());
  const auto loss_at = [&](float distance) {
    for (std::size_t i = 0; i < before.size(); ++i) weights[i] = before[i] + distance * direction[i];
    return lone.run().loss;
  };
  const float rise = loss_at(step) - loss_at(-step);
  std::ranges::copy(before, weights);
  return rise / (2 * step);
}

void check_gradients(LoneModel& lone) {
  const auto& parameters = lone.model.parameters();
  for (std::size_t p = 0; p < parameters.size(); ++p) {  // Gains of 1 and biases of 0 would hide faults.
    for (std::size_t i = 0; parameters[p].shape.size() == 1 && i < size_of(parameters[p]); ++i) {
      master_of(parameters[p])[i] += accel::KeyedRandom({.site = p}).uniform(i) - 0.5F;
    }
  }
  const Outcome outcome = lone.run();
  for (std::size_t p = 0; p < parameters.size(); ++p) {
    const auto& gradient = outcome.gradients[p];
    INFO(parameters[p].name);
    REQUIRE(norm_of(gradient) > 0.05F);
    // Along the gradient finds wrong terms; along a random direction also finds missing ones.
    const accel::KeyedRandom random({.seed = 1, .site = p});
    for (const bool along_gradient : {true, false}) {
      std::vector<float> direction = gradient;
      for (std::size_t i = 0; !along_gradient && i < direction.size(); ++i) direction[i] = random.uniform(i) - 0.5F;
      const float length = norm_of(direction);
      for (float& value : direction) value /= length;
      const float expected = std::inner_product(gradient.begin(), gradient.end(), direction.begin(), 0.0F);
      const auto agrees = [&](float step) {
        return std::abs(slope(lone, p, direction, step) - expected) < 0.005F + 0.01F * std::abs(expected);
      };
      CHECK((agrees(0.004F) || agrees(0.001F)));  // The longer step may cross a ReLU's kink.
    }
  }
}

TEST_CASE("every tensor's gradient matches finite differences") {
  for (const Family family : families) {
    for (const float dropout : {0.0F, 0.25F}) {
      CAPTURE(family);
      CAPTURE(dropout);
      LoneModel lone(family, small_options(DataType::f32, dropout));
      check_gradients(lone);
    }
  }
}

TEST_CASE("a sample's gradient, dropout included, does not depend on the batch around it") {
  Family family = Family::plain;
  SUBCASE("seq2seq") {}
  SUBCASE("T5") { family = Family::t5; }
  SUBCASE("Flan-T5") { family = Family::flan; }
  LoneModel lone(family, small_options(DataType::f32, 0.25F));
  const Outcome first = lone.run({3, 0}), whole = lone.run(), second = lone.run({4, 2, 1});
  std::vector<float> sum = first.flat();
  std::ranges::transform(sum, second.flat(), sum.begin(), std::plus{});
  CHECK(relative_error(sum, whole.flat()) < 1e-5);
  CHECK(whole.count == 22);
  CHECK(lone.run({3, 0}).gradients == first.gradients);
  CHECK(lone.run({3, 0}, 1, /*epoch=*/1).loss != first.loss);
}

TEST_CASE("16-bit runs really round, and only fp16 overflows and underflows") {
  const auto exact = LoneModel().run().flat();
  const auto error = [&](DataType precision, float scale) {
    auto gradient = LoneModel(Family::plain, small_options(precision)).run({0, 1, 2, 3, 4}, scale).flat();
    for (float& value : gradient) value /= scale;
    return relative_error(gradient, exact);
  };
  CHECK(error(DataType::f16, 256) > 1e-4);
  CHECK(error(DataType::f16, 256) < 0.03);
  CHECK(error(DataType::bf16, 1) > 1e-3);
  CHECK(error(DataType::bf16, 1) < 0.1);
  CHECK_FALSE(std::isfinite(error(DataType::f16, 0x1p20F)));
  CHECK(error(DataType::f16, 0x1p-26F) == 1);
  CHECK(error(DataType::bf16, 0x1p20F) == error(DataType::bf16, 0x1p-26F));
}

TEST_CASE("losses are without dropout, and for more samples than fit a pass") {
  LoneModel lone(Family::t5, small_options(DataType::f32, 0.5F)), without(Family::t5);
  const Indices indices{1, 1, 1, 1, 1, 1, 2, 0};
  const std::vector<double> losses = lone.model.losses(lone.pairs, indices);
  REQUIRE(losses.size() == indices.size());
  for (std::size_t i = 0; i < indices.size(); ++i) CHECK(losses[i] == doctest::Approx(without.run({indices[i]}).loss));
}

TEST_CASE("T5's buckets of distances are those of Transformers") {
  const std::vector<int> encoder = t5::distance_buckets({}, false), decoder = t5::distance_buckets({}, true);
  for (const auto& [distance, in_encoder, in_decoder] : std::vector<std::array<int, 3>>{{-128, 15, 31},
                                                                                        {-64, 14, 26},
                                                                                        {-63, 13, 26},
                                                                                        {-32, 12, 21},
                                                                                        {-16, 10, 16},
                                                                                        {-7, 7, 7},
                                                                                        {1, 17, 0},
                                                                                        {91, 31, 0}}) {
    CAPTURE(distance);
    CHECK(encoder.begin()[128 + distance] == in_encoder);
    CHECK(decoder.begin()[128 + distance] == in_decoder);
  }
}

TEST_CASE("a batch that does not fit is refused") {
  CHECK(has(error_of([] { LoneModel().run({1, 1, 1, 1, 1, 1}); }), "needs 48 rows, and the model was built for 40"));
  CHECK(rows_needed(small_pairs().targets, 2) == 13);
}

}  // namespace
}  // namespace seq2seq::test
