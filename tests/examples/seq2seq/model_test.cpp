#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/gemm.hpp"
#include "error_of.hpp"
#include "lone_model.hpp"
#include "model/saved_model.hpp"

namespace seq2seq::test {
namespace {

using accel::DataType;

float norm_of(const std::vector<float>& values) {
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0F));
}

/// The loss's slope as one tensor moves along the unit vector `direction`.
float slope(LoneModel& lone, std::size_t tensor, const std::vector<float>& direction) {
  constexpr float step = 0.004F;
  float* weights = lone.model.weights().entries()[tensor].weight.master;
  const std::vector<float> before(weights, weights + direction.size());
  const auto loss_at = [&](float distance) {
    for (std::size_t i = 0; i < before.size(); ++i) weights[i] = before[i] + distance * direction[i];
    return lone.run().loss;
  };
  const float rise = loss_at(step) - loss_at(-step);
  std::ranges::copy(before, weights);
  return rise / (2 * step);
}

TEST_CASE("every tensor's gradient matches finite differences") {
  for (const float dropout : {0.0F, 0.25F}) {
    LoneModel lone(small_options(DataType::f32, dropout));
    for (const auto& entry : lone.model.weights().entries()) {  // Gains of 1 and biases of 0 would hide faults.
      const accel::KeyedRandom random({.site = entry.weight.index});
      for (std::size_t i = 0; entry.shape.size() == 1 && i < entry.shape[0]; ++i) {
        entry.weight.master[i] += random.uniform(i) - 0.5F;
      }
    }
    const Outcome outcome = lone.run();
    for (const auto& entry : lone.model.weights().entries()) {
      const auto& gradient = outcome.gradients[entry.weight.index];
      const float norm = norm_of(gradient);
      REQUIRE(norm > 0.05F);
      // Along the gradient finds wrong terms; along a random direction also finds missing ones.
      const accel::KeyedRandom random({.seed = 1, .site = entry.weight.index});
      for (const bool along_gradient : {true, false}) {
        std::vector<float> direction = gradient;
        for (std::size_t i = 0; !along_gradient && i < direction.size(); ++i) direction[i] = random.uniform(i) - 0.5F;
        const float length = norm_of(direction);
        for (float& value : direction) value /= length;
        const float expected = std::inner_product(gradient.begin(), gradient.end(), direction.begin(), 0.0F);
        INFO(entry.name, " with dropout ", dropout, ": expected ", expected);
        CHECK(std::abs(slope(lone, entry.weight.index, direction) - expected) < 0.005F + 0.01F * std::abs(expected));
      }
    }
  }
}

TEST_CASE("a sample's gradient, dropout included, does not depend on the batch around it") {
  LoneModel lone(small_options(DataType::f32, 0.25F));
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
    auto gradient = LoneModel(small_options(precision)).run({0, 1, 2, 3, 4}, scale).flat();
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

TEST_CASE("generation with the KV cache gives back what the model has learnt") {
  const std::vector<Tensor> learnt = learnt_weights();
  for (const DataType precision : {DataType::f32, DataType::f16, DataType::bf16}) {
    LoneModel reader(small_options(precision, /*dropout=*/0.9F));
    reader.model.weights().upload(learnt);
    for (const Indices& indices : {Indices{0, 1, 2, 3, 4}, {2}, {4, 0}, {}}) {
      const auto generated = reader.model.generate(reader.pairs.sources, indices);
      REQUIRE(generated.size() == indices.size());
      for (std::size_t i = 0; i < indices.size(); ++i) {
        CHECK(std::ranges::equal(generated[i], reader.pairs.targets[indices[i]]));
      }
    }
  }
}

TEST_CASE("a product in tiles is the whole product") {
  constexpr int rows = 125, columns = 70, depth = 135;  // Each a little more than a tile.
  std::vector<float> a(rows * depth), b(depth * columns);
  for (std::size_t i = 0; i < a.size(); ++i) a[i] = accel::KeyedRandom({.site = 1}).uniform(i) - 0.5F;
  for (std::size_t i = 0; i < b.size(); ++i) b[i] = accel::KeyedRandom({.site = 2}).uniform(i) - 0.5F;
  const auto factor = [](std::vector<float>& values, int height, int width, bool transposed) {
    if (transposed) std::swap(height, width);
    return cpu::Factor{{values.data(), height, width, width}, transposed};
  };
  for (const auto& [flip_a, flip_b] : {std::pair{false, false}, {false, true}, {true, false}}) {
    std::vector<float> whole(rows * columns, 1), tiled = whole;
    const cpu::Factor left = factor(a, rows, depth, flip_a), right = factor(b, depth, columns, flip_b);
    cpu::add_product_whole({whole.data(), rows, columns, columns}, left, right);
    cpu::add_product_in_tiles({tiled.data(), rows, columns, columns}, left, right);
    CHECK(relative_error(tiled, whole) < 1e-6);
  }
}

TEST_CASE("a batch that does not fit is refused") {
  CHECK(has(error_of([] { LoneModel().run({1, 1, 1, 1, 1, 1}); }), "needs 48 rows, and the model was built for 40"));
  CHECK(rows_needed(small_pairs().targets, 2) == 13);
}

TEST_CASE("a saved model comes back bit for bit, and a damaged or foreign one is refused") {
  LoneModel lone;
  auto tensors = lone.model.weights().download();
  const Alphabets alphabets{{Unit::character, {"\"", "\\", "é"}}, {Unit::phoneme, {"AH", "B"}}};
  const std::string bytes = to_safetensors(tensors, alphabets, {});
  const SavedModel saved = from_safetensors("file", bytes);
  CHECK(std::ranges::is_permutation(saved.tensors, tensors));
  CHECK(saved.alphabets->source.symbols() == alphabets.source.symbols());
  CHECK(saved.alphabets->target.decode(Tokens{4, 3}) == "B AH");

  const auto fault = [](const std::string& file) { return error_of([&] { from_safetensors("file", file); }); };
  const auto changed = [&](const std::string& from, const std::string& to) {
    return std::string(bytes).replace(bytes.find(from), from.size(), to);
  };
  CHECK(has(fault(""), "cannot load file: it is not a safetensors file"));
  CHECK(has(fault(bytes.substr(0, 100)), "cut short"));
  CHECK(has(fault(bytes.substr(0, bytes.size() - 1)), "`head.bias` lies outside it"));
  CHECK(has(fault(changed("F32", "F16")), "only F32"));
  CHECK(has(fault(changed("[11]", "[12]")), "the shape of `head.bias`"));
  CHECK(has(fault(changed("shape", "shope")), "header is damaged"));

  tensors.back().shape = {1, 11};
  CHECK(has(error_of([&] { lone.model.weights().upload(tensors); }), "`head.bias` is [1, 11] in the saved model"));
  tensors.pop_back();
  CHECK(has(error_of([&] { lone.model.weights().upload(tensors); }), "lacks the tensor `head.bias`"));
}

}  // namespace
}  // namespace seq2seq::test
