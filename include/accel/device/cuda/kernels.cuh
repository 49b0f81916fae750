/// @file
/// Defines Cuda::Stream's four launchers. Include it in a .cu file to run function objects of your own.
/// Every sum is a fixed tree with no atomics, so its bits are the same on every run and every GPU.
#pragma once

#include <accel/detail/device/cuda/nvtx.cuh>
#include <accel/detail/device/cuda/simd.cuh>
#include <accel/device/cuda/launch.cuh>

#include <algorithm>
#include <cstddef>

namespace accel::detail {

inline constexpr unsigned block_threads = 256;

// Each unit gets kernels of its own. Were they shared, the linker could pair one library's launch with another's
// code, built for other GPUs.
namespace {

/// Gives thread 0 the sum over the block. A kernel may call it once.
__device__ inline double sum_over_block(double value) {
  constexpr unsigned warp = 32;
  __shared__ double warp_sums[block_threads / warp];
  for (unsigned distance = warp / 2; distance > 0; distance /= 2) value += __shfl_down_sync(~0U, value, distance);
  if (threadIdx.x % warp == 0) warp_sums[threadIdx.x / warp] = value;
  __syncthreads();
  if (threadIdx.x != 0) return 0;
  for (unsigned i = 1; i < block_threads / warp; ++i) value += warp_sums[i];
  return value;
}

template <class Visit>
__device__ void visit_indices(std::size_t count, Visit visit) {
  const std::size_t stride = std::size_t{gridDim.x} * block_threads;
  for (std::size_t i = std::size_t{blockIdx.x} * block_threads + threadIdx.x; i < count; i += stride) visit(i);
}

/// A block takes one tile, and neighbouring threads take neighbouring lanes.
template <class Visit>
__device__ void visit_lanes(std::size_t size, Visit visit) {
  for (std::size_t i = threadIdx.x * lane_count; i < size; i += block_threads * lane_count) {
    visit(CudaLanes{size - i < lane_count ? size - i : lane_count}, i);
  }
}

template <class Kernel>
__global__ void __launch_bounds__(block_threads) each_index(std::size_t count, Kernel kernel) {
  visit_indices(count, [&](std::size_t i) { kernel(i); });
}

template <class Kernel>
__global__ void __launch_bounds__(block_threads) sum_indices(std::size_t count, Kernel kernel, double* sums) {
  double sum = 0;
  visit_indices(count, [&](std::size_t i) { sum += kernel(i); });
  sum = sum_over_block(sum);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

template <class Kernel>
__global__ void __launch_bounds__(block_threads) each_tile(Kernel kernel) {
  const auto tile = kernel(blockIdx.x);
  visit_lanes(tile.size, [&](const CudaLanes& lanes, std::size_t i) { (void)tile(lanes, i); });
}

template <class Kernel>
__global__ void __launch_bounds__(block_threads) sum_tiles(Kernel kernel, double* sums) {
  const auto tile = kernel(blockIdx.x);
  Float8 partial(0.0F);
  visit_lanes(tile.size, [&](const CudaLanes& lanes, std::size_t i) { partial = partial + tile(lanes, i); });
  const double sum = sum_over_block(partial.sum());
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

}  // namespace

inline unsigned block_per_tile(std::size_t tiles) {
  require(tiles <= 0x7FFFFFFF, "a kernel cannot have ", tiles, " tiles.");
  return static_cast<unsigned>(tiles);
}

template <class Kernel>
void CudaStream::for_each(std::size_t count, Kernel kernel) {
  const auto blocks = static_cast<unsigned>(std::min<std::size_t>(divide_up(count, block_threads), 1U << 20U));
  cuda::launch(*this, {blocks, block_threads}, each_index<Kernel>, count, kernel);
}

template <class Kernel>
void CudaStream::reduce(std::size_t count, Kernel kernel, double* out) {
  constexpr std::size_t one_block = std::size_t{64} * block_threads;  // Below this, a second launch would cost more.
  if (count <= one_block) return cuda::launch(*this, {1, block_threads}, sum_indices<Kernel>, count, kernel, out);

  reserve_scratch();
  auto* sums = static_cast<double*>(partial_sums_.get());
  const std::size_t blocks = std::min(divide_up(count, one_block / 8), std::size_t{max_partial_sums});
  cuda::launch(*this, {static_cast<unsigned>(blocks), block_threads}, sum_indices<Kernel>, count, kernel, sums);
  cuda::launch(*this, {1, block_threads}, sum_indices<ReadDoubles>, blocks, ReadDoubles{sums}, out);
}

template <class Kernel>
void CudaStream::for_each_tile(std::size_t tiles, Kernel kernel) {
  cuda::launch(*this, {block_per_tile(tiles), block_threads}, each_tile<Kernel>, kernel);
}

template <class Kernel>
void CudaStream::reduce_tiles(std::size_t tiles, Kernel kernel, double* sums) {
  cuda::launch(*this, {block_per_tile(tiles), block_threads}, sum_tiles<Kernel>, kernel, sums);
}

}  // namespace accel::detail
