// A solution to exercise 8.
#pragma once

#include <accel/ddp.hpp>

#include <cmath>
#include <optional>

struct Scaler {
  float scale = 1024;
  int good_steps = 0;

  std::optional<float> step(accel::ProcessGroup<accel::Shm>& group, float mine) {
    const float sum = group.all_reduce(mine);
    if (!std::isfinite(sum)) {  // All ranks have the same sum, so all decide alike.
      scale /= 2;
      good_steps = 0;
      return std::nullopt;
    }
    const float mean = sum / static_cast<float>(group.size()) / scale;  // Before the scale changes.
    if (++good_steps == 3) {
      scale *= 2;
      good_steps = 0;
    }
    return mean;
  }
};
