/// @file
/// The trainer's own loader: points on four spirals.
#pragma once

#include "network.hpp"

#include <numbers>

namespace flat {

inline constexpr std::size_t global_batch = 64;

/// This rank's share of a step's points, which are the same on any rank count.
inline Batch load(std::size_t step, int rank, int ranks) {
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

}  // namespace flat
