/// @file
/// Kernels that reduce along a row. Each has a warp for each row.
#pragma once

#include "cuda/view.cuh"

namespace seq2seq::cuda {

template <class T>
__global__ void normalize(View<T> out, View<T> in, Normalization norm, Moments* moments) {
  const auto [r, lane] = place(warp_size);
  if (r >= in.rows) return;
  const float share = 1 / static_cast<float>(in.columns);
  float sum = 0, squares = 0;
  for (int c = lane; c < in.columns && norm.bias != nullptr; c += warp_size) sum += in(r, c);
  const float mean = warp_sum(sum) * share;
  for (int c = lane; c < in.columns; c += warp_size) squares += (in(r, c) - mean) * (in(r, c) - mean);
  const Moments row{mean, rsqrtf(warp_sum(squares) * share + norm.epsilon)};
  for (int c = lane; c < in.columns; c += warp_size) {
    out.set(r, c, row.unit(in(r, c)) * norm.gain[c] * norm.factor + (norm.bias != nullptr ? norm.bias[c] : 0));
  }
  if (lane == 0) moments[r] = row;
}

template <class T>
__global__ void normalize_backward(View<T> d_in, bool add, View<T> d_out, View<T> in, Normalization norm,
                                   const Moments* moments) {
  const auto [r, lane] = place(warp_size);
  if (r >= in.rows) return;
  const Moments row = moments[r];
  const float *gain = norm.gain, slope = row.inverse_deviation * norm.factor;
  float along_mean = 0, along_unit = 0;
  for (int c = lane; c < in.columns; c += warp_size) {
    along_mean += d_out(r, c) * gain[c];
    along_unit += d_out(r, c) * gain[c] * row.unit(in(r, c));
  }
  along_mean = norm.bias != nullptr ? warp_sum(along_mean) / static_cast<float>(in.columns) : 0;
  along_unit = warp_sum(along_unit) / static_cast<float>(in.columns);
  for (int c = lane; c < in.columns; c += warp_size) {
    const float value = slope * (d_out(r, c) * gain[c] - along_mean - along_unit * row.unit(in(r, c)));
    d_in.set(r, c, add ? d_in(r, c) + value : value);
  }
}

/// The softmax of a row is exp(logit - largest) / sum.
struct Softmax {
  template <class T>
  __device__ Softmax(const View<T>& logits, int r, int lane) {
    for (int c = lane; c < logits.columns; c += warp_size) largest = fmaxf(largest, logits(r, c));
    largest = warp_max(largest);
    for (int c = lane; c < logits.columns; c += warp_size) sum += expf(logits(r, c) - largest);
    sum = warp_sum(sum);
  }

  float largest = -INFINITY, sum = 0;
};

template <class T>
__global__ void cross_entropy(View<T> logits, const Row* rows, const float* scale, float* losses) {
  const auto [r, lane] = place(warp_size);
  if (r >= logits.rows) return;
  const Softmax softmax(logits, r, lane);
  for (int c = lane; c < logits.columns; c += warp_size) {
    const float shifted = logits(r, c) - softmax.largest;
    const bool right = c == rows[r].label;
    if (right) losses[r] = logf(softmax.sum) - shifted;
    logits.set(r, c, *scale * (expf(shifted) / softmax.sum - (right ? 1.0F : 0.0F)));
  }
}

/// Each choice is the best of the tokens that rank below the one before. A float holds any token's number exactly.
template <class T>
__global__ void choose(Choice* choices, int count, View<T> logits, int first_token) {
  const auto [r, lane] = place(warp_size);
  if (r >= logits.rows) return;
  const Softmax softmax(logits, r, lane);
  float last = INFINITY;
  for (int i = 0, last_token = -1; i < count; ++i) {
    float best = -INFINITY;
    int token = first_token;
    for (int c = first_token + lane; c < logits.columns; c += warp_size) {
      const float logit = logits(r, c);
      if (logit <= best || logit > last || (logit == last && c <= last_token)) continue;
      best = logit;
      token = c;
    }
    last = warp_max(best);
    last_token = static_cast<int>(-warp_max(-static_cast<float>(best == last ? token : logits.columns)));
    if (lane == 0) choices[r * count + i] = {last_token, last - softmax.largest - logf(softmax.sum)};
  }
}

}  // namespace seq2seq::cuda
