// The check of exercise 9.
#include "09_sharding.hpp"

#include <vector>

#include "check.hpp"

int main() {
  return check::run([] {
    check::on_ranks({1, 3, 8}, [](auto& group) {
      constexpr std::size_t size = 24;
      std::vector<float> weights(size);
      std::vector<float> velocity;
      for (int step = 0; step < 3; ++step) {
        std::vector<float> gradient(size);
        for (std::size_t i = 0; i < size; ++i)
          gradient[i] = static_cast<float>(i) * static_cast<float>(group.rank() + 1);
        momentum_step(group, weights, gradient, velocity);
      }
      // The velocities of the three steps are 1, 1.9 and 2.71 times the mean gradient.
      for (std::size_t i = 0; i < size; ++i) {
        const double mean = static_cast<double>(i) * (group.size() + 1) / 2;
        check::expect_near(weights.at(i), -0.1 * (1 + 1.9 + 2.71) * mean, "weight ", i);
      }
      check::expect_near(static_cast<double>(velocity.size()), 24.0 / group.size(), "the size of `velocity`");
    });
  });
}
