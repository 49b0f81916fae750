/// @file
/// Softmax in place, for attention and for the loss.
#pragma once

#include <algorithm>
#include <cmath>

namespace seq2seq::cpu {

struct Normaliser {
  float largest, sum;
};

/// Replaces the values by softmax(scale * values). Infinities and NaNs give NaN, for the loss scaler to find.
inline Normaliser softmax(float* values, int count, float scale) {
  float largest = values[0], sum = 0;
  for (int i = 1; i < count; ++i) largest = std::max(largest, values[i]);
  for (int i = 0; i < count; ++i) sum += values[i] = std::exp(scale * (values[i] - largest));
  const float inverse = 1 / sum;
  for (int i = 0; i < count; ++i) values[i] *= inverse;
  return {largest, sum};
}

}  // namespace seq2seq::cpu
