/// @file
/// The trainer's own optimizer.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace flat {

struct Adam {
  std::vector<float> mean;
  std::vector<float> square;
  std::int64_t updates = 0;  ///< The caller counts the update before making it.

  explicit Adam(std::size_t size) : mean(size), square(size) {}

  /// Updates `count` weights, whose state begins at `at`. `factor` turns their gradients into the true mean.
  void update(float* weights, const float* gradients, std::size_t count, std::size_t at, float factor) {
    const auto nth = static_cast<float>(updates);
    const float rate = 3e-3F * std::sqrt(1 - std::pow(0.99F, nth)) / (1 - std::pow(0.9F, nth));
    for (std::size_t i = 0; i < count; ++i) {
      const float gradient = gradients[i] * factor;
      mean[at + i] += 0.1F * (gradient - mean[at + i]);
      square[at + i] += 0.01F * (gradient * gradient - square[at + i]);
      weights[i] -= rate * mean[at + i] / (std::sqrt(square[at + i]) + 1e-6F);
    }
  }
};

}  // namespace flat
