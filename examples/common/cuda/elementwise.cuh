/// @file
/// Kernels with a thread for each element.
#pragma once

#include "cuda/view.cuh"

namespace seq2seq::cuda {

__device__ inline float kept(const Dropout& dropout, int row, int column) {
  return dropout.rate > 0 ? dropout.factor(dropout.random(row), row, column) : 1;
}

template <class T>
__global__ void embed(View<T> out, const Row* rows, Tables tables) {
  const auto [r, c] = place(out.columns);
  if (r >= out.rows) return;
  const float token = tables.tokens[rows[r].token * out.columns + c];
  out.set(r, c, tables.positions != nullptr ? token + tables.positions[rows[r].position * out.columns + c] : token);
}

/// The first row with a token adds for all that have it.
template <class T>
__global__ void add_token_gradients(float* d_tokens, View<T> d_out, const Row* rows) {
  const auto [r, c] = place(d_out.columns);
  if (r >= d_out.rows || !rows[r].first_of_token) return;
  float sum = 0;
  for (int row = r; row >= 0; row = rows[row].next_of_token) sum += d_out(row, c);
  d_tokens[rows[r].token * d_out.columns + c] += sum;
}

template <class T>
__global__ void finish_linear(View<T> out, const float* bias, bool relu, Dropout dropout, View<T> residual) {
  const auto [r, c] = place(out.columns);
  if (r >= out.rows) return;
  float value = bias != nullptr ? out(r, c) + bias[c] : out(r, c);
  if (relu && value < 0) value = 0;
  value *= kept(dropout, r, c);
  out.set(r, c, residual.data != nullptr ? value + residual(r, c) : value);
}

template <class T>
__global__ void relu_backward(View<T> gradient, View<T> output, float slope) {
  const auto [r, c] = place(gradient.columns);
  if (r < gradient.rows) gradient.set(r, c, output(r, c) > 0 ? gradient(r, c) * slope : 0);
}

template <class T>
__global__ void drop(View<T> out, View<T> in, Dropout dropout) {
  const auto [r, c] = place(out.columns);
  if (r < out.rows) out.set(r, c, in(r, c) * kept(dropout, r, c));
}

struct Exponential {
  ACCEL_HOST_DEVICE float operator()(float x) const { return expf(x); }
};

template <class T>
__global__ void gate(View<T> out, View<T> in, Dropout dropout) {
  const auto [r, c] = place(out.columns);
  if (r >= out.rows) return;
  out.set(r, c, Gelu(in(r, c), Exponential{}).value * in(r, out.columns + c) * kept(dropout, r, c));
}

template <class T>
__global__ void gate_backward(View<T> in, View<T> d_out, Dropout dropout) {
  const auto [r, c] = place(d_out.columns);
  if (r >= d_out.rows) return;
  const Gelu gelu(in(r, c), Exponential{});
  const float passed = d_out(r, c) * kept(dropout, r, c);
  in.set(r, c, passed * in(r, d_out.columns + c) * gelu.slope);
  in.set(r, d_out.columns + c, passed * gelu.value);
}

}  // namespace seq2seq::cuda
