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
  out.set(r, c, tables.tokens[rows[r].token * out.columns + c] + tables.positions[rows[r].position * out.columns + c]);
}

template <class T>
__global__ void finish_linear(View<T> out, const float* bias, bool relu, Dropout dropout, View<T> residual) {
  const auto [r, c] = place(out.columns);
  if (r >= out.rows) return;
  float value = out(r, c) + bias[c];
  if (relu && value < 0) value = 0;
  value *= kept(dropout, r, c);
  out.set(r, c, residual.data != nullptr ? value + residual(r, c) : value);
}

template <class T>
__global__ void relu_backward(View<T> gradient, View<T> output) {
  const auto [r, c] = place(gradient.columns);
  if (r < gradient.rows && !(output(r, c) > 0)) gradient.set(r, c, 0);
}

template <class T>
__global__ void dropout_backward(View<T> d_in, View<T> d_out, Dropout dropout) {
  const auto [r, c] = place(d_in.columns);
  if (r < d_in.rows) d_in.set(r, c, d_out(r, c) * kept(dropout, r, c));
}

}  // namespace seq2seq::cuda
