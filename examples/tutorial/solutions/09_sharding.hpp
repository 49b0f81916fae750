// A solution to exercise 9.
#pragma once

#include <accel/ddp.hpp>

#include <vector>

void momentum_step(auto& group, std::vector<float>& weights, std::vector<float>& gradient,
                   std::vector<float>& velocity) {
  const std::size_t share = weights.size() / static_cast<std::size_t>(group.size());
  const std::size_t first = share * static_cast<std::size_t>(group.rank());
  std::vector<float> sum(share);
  group.reduce_scatter(gradient, sum);

  velocity.resize(share);
  std::vector<float> updated(share);
  for (std::size_t i = 0; i < share; ++i) {
    velocity[i] = 0.9F * velocity[i] + sum[i] / static_cast<float>(group.size());
    updated[i] = weights[first + i] - 0.1F * velocity[i];
  }
  group.all_gather(updated, weights);
}
