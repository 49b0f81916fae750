// Exercise 9. Edit this file, and run `make check9`.
#pragma once

#include <accel/ddp.hpp>

#include <vector>

/// One step of SGD with momentum. `gradient` is this rank's own, and the rank count divides its size. `velocity` is
/// the optimizer's state. It is empty at first, and should get only this rank's share.
void momentum_step(auto& group, std::vector<float>& weights, std::vector<float>& gradient,
                   std::vector<float>& velocity) {
  group.all_reduce(gradient);
  velocity.resize(weights.size());
  for (std::size_t i = 0; i < weights.size(); ++i) {
    velocity[i] = 0.9F * velocity[i] + gradient[i] / static_cast<float>(group.size());
    weights[i] -= 0.1F * velocity[i];
  }
}
