// Trains a stack of layers that no rank ever holds whole, with an optimizer of its own that needs whole tensors.
//
//   g++ -std=c++20 -O2 -pthread -Iinclude examples/sharded.cpp -o sharded && ./sharded
#include <accel/ddp.hpp>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdio>
#include <limits>
#include <numeric>
#include <span>
#include <string>
#include <vector>

namespace {

constexpr std::size_t layers = 5;
constexpr std::size_t width = 96;
using Vector = std::vector<float>;

/// Stands in for random numbers, in a way that any language can repeat.
float value_at(std::size_t index) { return static_cast<float>(index * index % 1009) / 1009 - 0.5F; }

/// Each layer adds tanh(W x) to x. The model should learn to negate its input.
void forward_backward(auto& ddp, const auto& pass, std::size_t sample) {
  std::vector<Vector> x(layers + 1, Vector(width));
  for (std::size_t i = 0; i < width; ++i) x[0][i] = value_at(500 + sample * width + i);
  for (std::size_t l = 0; l < layers; ++l) {
    const auto scope = ddp.use(l);  // Waits for this layer's weights, and begins to fetch the next one's.
    const float* weights = ddp.weights(l);
    for (std::size_t i = 0; i < width; ++i)
      x[l + 1][i] = x[l][i] + std::tanh(std::inner_product(x[l].begin(), x[l].end(), weights + i * width, 0.0F));
  }

  Vector slope(width);
  for (std::size_t i = 0; i < width; ++i) slope[i] = 2 * (x[layers][i] + x[0][i]);
  pass.loss(std::inner_product(slope.begin(), slope.end(), slope.begin(), 0.0) / 4);
  for (std::size_t l = layers; l-- > 0;) {
    const auto scope = pass.use(l);  // The same, and it sends the gradients of the layer before.
    const float* weights = ddp.weights(l);
    float* gradient = pass.grad(l);
    const Vector above = slope;
    for (std::size_t i = 0; i < width; ++i) {
      const float added = x[l + 1][i] - x[l][i];
      const float inner = above[i] * (1 - added * added);
      for (std::size_t j = 0; j < width; ++j) {
        gradient[i * width + j] += inner * x[l][j];
        slope[j] += inner * weights[i * width + j];
      }
    }
    pass.ready(l);
  }
}

float root_mean_square(std::span<const float> values) {
  return static_cast<float>(
      std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / (width * width)));
}

/// Adafactor (Shazeer and Stern, 2018) for one matrix. `state` has the mean squares of its rows and of its columns.
void adafactor(std::span<float> weights, std::span<float> gradient, float* state, float step) {
  constexpr float tiny = std::numeric_limits<float>::epsilon();
  float* const rows = state;
  float* const columns = state + width;
  const float rest = std::pow(step, -0.8F);
  for (std::size_t i = 0; i < 2 * width; ++i) state[i] *= 1 - rest;
  for (std::size_t at = 0; at < gradient.size(); ++at) {
    const float share = rest * gradient[at] * gradient[at] / width;
    rows[at / width] += share;
    columns[at % width] += share;
  }
  const float mean = std::max(std::reduce(rows, rows + width) / width, tiny);
  for (std::size_t at = 0; at < gradient.size(); ++at)
    gradient[at] /= std::sqrt(std::max(rows[at / width] * columns[at % width] / mean, tiny * tiny));
  const float rate = std::min(0.05F, 1 / std::sqrt(step)) * std::max(root_mean_square(weights), 1e-3F);
  const float size = rate / std::max(root_mean_square(gradient), 1.0F);
  for (std::size_t at = 0; at < weights.size(); ++at) weights[at] -= size * gradient[at];
}

}  // namespace

int main(int argc, char** argv) {
  return accel::launch(argc, argv, [](auto& group) {
    std::vector<accel::Parameter> parameters;
    std::vector<accel::Unit> units;
    for (std::size_t l = 0; l < layers; ++l) {
      const auto initial = [l](std::size_t offset, std::span<float> values) {
        for (float& value : values) value = value_at(l + offset++) / 4;
      };
      const std::string name = "layer" + std::to_string(l);
      parameters.push_back(
          {.name = name, .shape = {width, width}, .working_type = accel::DataType::f32, .initial = initial});
      units.push_back({name, {l}});
    }
    accel::DataParallel ddp(group, parameters,
                            {.sharding = accel::Sharding::weights, .units = units, .whole_tensors = true});

    Vector state(ddp.shard().state_size);
    const accel::DistributedSampler sampler(group,
                                            {.size = 40, .global_batch = 10, .micro_batch = 1, .shuffle = false});
    for (const auto& step : sampler.steps(0, 30)) {
      for (const auto& batch : step) forward_backward(ddp, ddp.backward_pass(batch), batch.indices()[0]);
      ddp.step([&] {
        for (const accel::Slice& mine : ddp.shard().slices) {  // Each is a whole matrix.
          adafactor({ddp.shard_weights(mine), mine.count}, {ddp.shard_grad(mine), mine.count}, &state[mine.state],
                    static_cast<float>(ddp.status().updates + 1));
        }
      });
      if (group.is_main()) std::printf("step %zu: loss %.7g\n", step.index(), ddp.status().loss);
    }
  });
}
