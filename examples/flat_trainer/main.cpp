// A trainer with its own buffers, loader and optimizer, which takes three things from accel: join, GradientBuckets and
// LossScaler. Gradients are summed where they lie, a layer at a time, while the backward pass goes on.
//   flat_trainer [STEPS]              one rank
//   mpirun -n 2 flat_trainer [STEPS]  or torchrun, srun...
#include "network.hpp"

#include <accel/ddp.hpp>

#include <charconv>
#include <cstdio>
#include <numbers>
#include <stdexcept>
#include <string>

namespace flat {
namespace {

constexpr std::size_t global_batch = 64;

/// This rank's share of a step's points, which are the same on any rank count.
Batch load(std::size_t step, int rank, int ranks) {
  std::mt19937 random(static_cast<unsigned>(step));
  std::uniform_real_distribution<float> uniform(0.1F, 1);
  Batch batch;
  for (std::size_t n = 0; n < global_batch; ++n) {
    const std::size_t label = random() % classes;
    const float radius = uniform(random);
    const float angle = std::numbers::pi_v<float> * (static_cast<float>(label) / 2 + 1.5F * radius);
    if (static_cast<int>(n) % ranks != rank) continue;
    batch.points.insert(batch.points.end(), {radius * std::cos(angle), radius * std::sin(angle)});
    batch.labels.push_back(label);
  }
  return batch;
}

struct Adam {
  std::vector<float> mean;
  std::vector<float> square;
  std::int64_t updates = 0;

  /// `factor` turns the network's gradients into the true mean.
  void update(Network& network, float factor) {
    const auto nth = static_cast<float>(++updates);
    const float rate = 3e-3F * std::sqrt(1 - std::pow(0.99F, nth)) / (1 - std::pow(0.9F, nth));
    for (std::size_t i = 0; i < mean.size(); ++i) {
      const float gradient = network.gradients[i] * factor;
      mean[i] += 0.1F * (gradient - mean[i]);
      square[i] += 0.01F * (gradient * gradient - square[i]);
      network.weights[i] -= rate * mean[i] / (std::sqrt(square[i]) + 1e-6F);
    }
  }
};

/// To accel, each layer's slice of a tensor is a parameter. They are numbered in the order of the forward pass.
struct Slices {
  std::vector<accel::Parameter> list;
  std::array<std::array<std::size_t, layers>, tensor_count> number{};

  explicit Slices(Network& network) {
    const auto add = [&](TensorId t, std::size_t layer) {
      number[t][layer] = list.size();
      list.push_back({.name = tensors[t].name + ('.' + std::to_string(layer)),
                      .shape = {tensors[t].rows, tensors[t].columns},
                      .data = &network.weights[offset_of(t, layer)],
                      .grad = &network.gradients[offset_of(t, layer)]});
    };
    add(stem, 0);
    for (std::size_t layer = 0; layer < layers; ++layer) {
      for (const TensorId t : {up, up_bias, down, down_bias}) add(t, layer);
    }
    add(head, 0);
  }
};

void train(std::size_t steps) {
  auto group = accel::join();
  Network network(1);
  Adam adam{std::vector<float>(network.weights.size()), std::vector<float>(network.weights.size())};

  // A real model would keep the default sizes. These give the head and each tiny layer a bucket of its own.
  const Slices slices(network);
  constexpr std::size_t layer_size = size_of(up) + size_of(up_bias) + size_of(down) + size_of(down_bias);
  accel::GradientBuckets buckets(group, slices.list,
                                 {.bytes = layer_size * sizeof(float), .first_bytes = size_of(head) * sizeof(float)},
                                 accel::ReduceOp::sum);
  auto scaler = accel::LossScaler::dynamic({.start = 0x1p17F, .interval = 100});

  for (std::size_t step = 0; step < steps; ++step) {
    const Batch batch = load(step, group.rank(), group.size());
    const double loss = network.forward(batch);
    const float scale = scaler.scale();
    buckets.begin_pass();
    network.backward(batch, scale, [&](TensorId t, std::size_t layer) { buckets.ready(slices.number[t][layer]); });
    buckets.finish();
    if (scaler.update(buckets.report())) adam.update(network, 1 / (scale * global_batch));
    buckets.clear();

    if ((step + 1) % 10 != 0) continue;
    const double mean_loss = group.all_reduce(loss) / global_batch;
    if (group.is_main()) {
      std::printf("step %3zu  loss %.5f  loss scale %.0f  skipped %zu\n", step + 1, mean_loss,
                  static_cast<double>(scale), step + 1 - static_cast<std::size_t>(adam.updates));
    }
  }
}

}  // namespace
}  // namespace flat

int main(int argc, char** argv) try {
  std::size_t steps = 150;
  const std::string_view text = argc > 1 ? argv[1] : "150";
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), steps);
  if (argc > 2 || error != std::errc() || end != text.data() + text.size()) {
    throw std::invalid_argument("usage: flat_trainer [STEPS]");
  }
  flat::train(steps);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
