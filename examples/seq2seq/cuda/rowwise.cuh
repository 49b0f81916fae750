/// @file
/// Kernels that reduce along a row. All but the last have a warp for each row.
#pragma once

#include "cuda/view.cuh"
#include "data/tokens.hpp"

namespace seq2seq::cuda {

template <class T>
__global__ void layer_norm(View<T> out, View<T> in, const float* gain, const float* bias, Moments* moments) {
  const auto [r, lane] = place(warp_size);
  if (r >= in.rows) return;
  const float share = 1 / static_cast<float>(in.columns);
  float sum = 0, squares = 0;
  for (int c = lane; c < in.columns; c += warp_size) sum += in(r, c);
  const float mean = warp_sum(sum) * share;
  for (int c = lane; c < in.columns; c += warp_size) squares += (in(r, c) - mean) * (in(r, c) - mean);
  const Moments row{mean, rsqrtf(warp_sum(squares) * share + norm_epsilon)};
  for (int c = lane; c < in.columns; c += warp_size) out.set(r, c, row.unit(in(r, c)) * gain[c] + bias[c]);
  if (lane == 0) moments[r] = row;
}

template <class T>
__global__ void layer_norm_backward(View<T> d_in, bool add, View<T> d_out, View<T> in, const float* gain,
                                    const Moments* moments) {
  const auto [r, lane] = place(warp_size);
  if (r >= in.rows) return;
  const Moments row = moments[r];
  float along_mean = 0, along_unit = 0;
  for (int c = lane; c < in.columns; c += warp_size) {
    along_mean += d_out(r, c) * gain[c];
    along_unit += d_out(r, c) * gain[c] * row.unit(in(r, c));
  }
  along_mean = warp_sum(along_mean) / static_cast<float>(in.columns);
  along_unit = warp_sum(along_unit) / static_cast<float>(in.columns);
  for (int c = lane; c < in.columns; c += warp_size) {
    const float value = row.inverse_deviation * (d_out(r, c) * gain[c] - along_mean - along_unit * row.unit(in(r, c)));
    d_in.set(r, c, add ? d_in(r, c) + value : value);
  }
}

template <class T>
__global__ void cross_entropy(View<T> logits, const Row* rows, const float* scale, float* losses) {
  const auto [r, lane] = place(warp_size);
  if (r >= logits.rows) return;
  float largest = -INFINITY, sum = 0;
  for (int c = lane; c < logits.columns; c += warp_size) largest = fmaxf(largest, logits(r, c));
  largest = warp_max(largest);
  for (int c = lane; c < logits.columns; c += warp_size) sum += expf(logits(r, c) - largest);
  sum = warp_sum(sum);
  for (int c = lane; c < logits.columns; c += warp_size) {
    const float shifted = logits(r, c) - largest;
    const bool right = c == rows[r].label;
    if (right) losses[r] = logf(sum) - shifted;
    logits.set(r, c, *scale * (expf(shifted) / sum - (right ? 1.0F : 0.0F)));
  }
}

/// A thread for each row.
template <class T>
__global__ void choose_next(View<T> logits, Row* rows, int* chosen) {
  const int r = place(1).row;
  if (r >= logits.rows) return;
  int best = end_token;
  for (int c = best + 1; c < logits.columns; ++c) best = logits(r, c) > logits(r, best) ? c : best;
  chosen[rows[r].own.first + rows[r].position++] = rows[r].token = best;
}

}  // namespace seq2seq::cuda
