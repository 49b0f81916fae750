// Exercise 8. Edit this file, and run `make check8`.
#pragma once

#include <accel/ddp.hpp>

#include <cmath>
#include <optional>

struct Scaler {
  float scale = 1024;
  int good_steps = 0;

  /// `mine` is this rank's gradient, times `scale`. Returns the true mean over the ranks, or nothing to skip the step.
  /// An overflow halves the scale, and three good steps in a row double it.
  std::optional<float> step(accel::ProcessGroup<accel::Shm>& group, float mine) {
    const float sum = group.all_reduce(mine);
    if (!std::isfinite(mine)) {
      scale /= 2;
      return std::nullopt;
    }
    return sum / static_cast<float>(group.size()) / scale;
  }
};
