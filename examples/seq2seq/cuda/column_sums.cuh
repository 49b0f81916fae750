/// @file
/// Sums down columns, which give the gradients of biases, gains and embeddings. They use no atomics, so the same input
/// always gives the same bits.
#pragma once

#include "cuda/view.cuh"

namespace seq2seq::cuda {

inline constexpr int summing_warps = 16;

/// sums[blockIdx.y][c] += the sum over r of term(r, c). A block takes 32 columns, and its warps share the rows.
template <class Term>
__global__ void add_column_sums(float* sums, int rows, int columns, Term term) {
  __shared__ float partial[summing_warps][warp_size];
  const unsigned warp = threadIdx.x / warp_size, lane = threadIdx.x % warp_size;
  const auto c = static_cast<int>(blockIdx.x * warp_size + lane);
  float sum = 0;
  for (auto r = static_cast<int>(warp); r < rows && c < columns; r += summing_warps) sum += term(r, c);
  partial[warp][lane] = sum;
  __syncthreads();
  if (warp != 0 || c >= columns) return;
  for (int other = 1; other < summing_warps; ++other) sum += partial[other][lane];
  sums[static_cast<int>(blockIdx.y) * columns + c] += sum;
}

template <class T>
struct GainTerm {
  View<T> d_out, in;
  const Moments* moments;

  __device__ float operator()(int r, int c) const { return d_out(r, c) * moments[r].unit(in(r, c)); }
};

/// Counts only the rows that read row blockIdx.y of the table.
template <class T>
struct TableTerm {
  View<T> d_out;
  const Row* rows;
  bool positions;

  __device__ float operator()(int r, int c) const {
    return (positions ? rows[r].position : rows[r].token) == static_cast<int>(blockIdx.y) ? d_out(r, c) : 0;
  }
};

}  // namespace seq2seq::cuda
