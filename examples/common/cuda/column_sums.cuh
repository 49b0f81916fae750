/// @file
/// Sums down columns, which give the gradients of biases, gains and positions. Blocks share the rows, and the last to
/// end adds their sums in a fixed order: so it takes one launch, and the same input always gives the same bits.
#pragma once

#include <algorithm>

#include "cuda/view.cuh"

namespace seq2seq::cuda {

inline constexpr int summing_warps = 16;

/// Where the blocks that share a column's rows meet. It serves launches of up to `max_blocks`, on one stream.
struct BlockSums {
  static constexpr unsigned max_blocks = 1024;

  float sums[max_blocks][warp_size];
  unsigned ended[max_blocks];  ///< 0 between launches.
};

/// Gives each lane of warp 0 the sum of that lane's values in all warps.
__device__ inline float sum_over_warps(float value) {
  __shared__ float values[summing_warps][warp_size];
  const unsigned warp = threadIdx.x / warp_size, lane = threadIdx.x % warp_size;
  values[warp][lane] = value;
  __syncthreads();
  for (int other = 1; warp == 0 && other < summing_warps; ++other) value += values[other][lane];
  return value;
}

/// Whether all the blocks along z have come here. True in just one, which then sees what the others wrote before.
__device__ inline bool is_last_block(unsigned& ended) {
  __shared__ bool last;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) {
    last = atomicAdd(&ended, 1) == gridDim.z - 1;
    __threadfence();
    if (last) ended = 0;
  }
  __syncthreads();
  return last;
}

/// sums[blockIdx.y][c] += the sum over r of term(r, c). A block takes 32 columns. The warps of the blocks along z share
/// the rows.
template <class Term>
__global__ void __launch_bounds__(summing_warps* warp_size)
    add_column_sums(float* sums, int rows, int columns, Term term, BlockSums* blocks) {
  const unsigned warp = threadIdx.x / warp_size, lane = threadIdx.x % warp_size;
  const auto c = static_cast<int>(blockIdx.x * warp_size + lane);
  const auto stride = static_cast<int>(gridDim.z * summing_warps);
  float sum = 0;
  for (auto r = static_cast<int>(blockIdx.z * summing_warps + warp); r < rows && c < columns; r += stride) {
    sum += term(r, c);
  }
  sum = sum_over_warps(sum);

  if (gridDim.z > 1) {
    const unsigned first = (blockIdx.y * gridDim.x + blockIdx.x) * gridDim.z;
    if (warp == 0) blocks->sums[first + blockIdx.z][lane] = sum;
    if (!is_last_block(blocks->ended[first])) return;
    sum = 0;
    // Past this multiprocessor's own cache, which the other blocks' writes do not reach.
    for (unsigned z = warp; z < gridDim.z; z += summing_warps) sum += __ldcg(&blocks->sums[first + z][lane]);
    sum = sum_over_warps(sum);
  }
  if (warp == 0 && c < columns) sums[static_cast<int>(blockIdx.y) * columns + c] += sum;
}

/// It depends on the sizes alone and not on the GPU, because it sets the order of the sums.
inline dim3 column_sum_blocks(int rows, int columns, int rows_of_sums) {
  constexpr int rows_for_a_block = 4 * summing_warps;
  const int across = (columns + warp_size - 1) / warp_size;
  const int room = static_cast<int>(BlockSums::max_blocks) / std::max(1, across * rows_of_sums);
  const int down = std::max(1, std::min((rows + rows_for_a_block - 1) / rows_for_a_block, room));
  return {static_cast<unsigned>(across), static_cast<unsigned>(rows_of_sums), static_cast<unsigned>(down)};
}

template <class T>
struct GainTerm {
  View<T> d_out, in;
  const Moments* moments;
  float factor;

  __device__ float operator()(int r, int c) const { return d_out(r, c) * moments[r].unit(in(r, c)) * factor; }
};

/// Counts only the rows at position blockIdx.y.
template <class T>
struct PositionTerm {
  View<T> d_out;
  const Row* rows;

  __device__ float operator()(int r, int c) const {
    return rows[r].position == static_cast<int>(blockIdx.y) ? d_out(r, c) : 0;
  }
};

}  // namespace seq2seq::cuda
