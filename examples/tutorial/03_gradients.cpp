// Lesson 3: data-parallel training by hand. The model, y = slope * x + bias, learns the line y = 3x - 1.
#include <accel/ddp.hpp>

#include <array>
#include <cstdio>

#include "course.hpp"

int main(int argc, char** argv) {
  const bool mistake = course::has_flag(argc, argv, "--mistake");
  return accel::launch(argc, argv, [&](auto& group) {
    constexpr std::size_t global_batch = 16;
    const accel::DistributedSampler sampler(group, {.size = 64, .global_batch = global_batch});

    // Each process draws its own random weights, as it would if nobody had fixed a seed.
    const accel::KeyedRandom random({.seed = static_cast<unsigned>(group.rank())});
    std::array<double, 2> weights{random.uniform(0), random.uniform(1)};  // The slope and the bias.
    if (!mistake) group.broadcast(weights, 0);

    for (const auto& step : sampler.steps(0, 40)) {
      std::array<double, 2> gradient{};
      for (const auto& batch : step) {
        for (const std::size_t sample : batch.indices()) {
          const double x = static_cast<double>(sample) / 32 - 1;
          const double error = weights[0] * x + weights[1] - (3 * x - 1);  // The loss is half its square.
          gradient[0] += error * x;
          gradient[1] += error;
        }
      }
      group.all_reduce(gradient);
      for (std::size_t i = 0; i < 2; ++i) weights[i] -= 0.5 * gradient[i] / global_batch;
    }

    const auto everyone = group.gather(weights);
    for (std::size_t rank = 0; group.is_main() && rank < everyone.size(); ++rank) {
      std::printf("rank %zu: y = %.8f x %+.8f\n", rank, everyone[rank][0], everyone[rank][1]);
    }
  });
}
