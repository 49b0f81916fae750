/// @file
/// What the kernels share: a typed matrix that is read and written as float, and a thread's place in its launch.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>

#include "model/operations.hpp"

namespace seq2seq::cuda {

inline constexpr int warp_size = 32;

template <class T>
struct View {
  View(Matrix matrix)
      : data(static_cast<T*>(matrix.data.address)), rows(matrix.rows), columns(matrix.columns), stride(matrix.stride) {}

  [[nodiscard]] ACCEL_HOST_DEVICE T* at(int row, int column) const {
    return data + static_cast<std::ptrdiff_t>(row) * stride + column;
  }
  __device__ float operator()(int row, int column) const { return static_cast<float>(*at(row, column)); }
  __device__ void set(int row, int column, float value) const { *at(row, column) = static_cast<T>(value); }

  T* data;
  int rows, columns, stride;
};

struct Place {
  int row, column;
};

/// This thread's place when a launch has `columns` threads for each row. The last block may reach past the last row.
__device__ inline Place place(int columns) {
  const std::size_t thread = static_cast<std::size_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  const auto width = static_cast<std::size_t>(columns);
  return {static_cast<int>(thread / width), static_cast<int>(thread % width)};
}

/// Every lane gets the result.
__device__ inline float warp_sum(float value) {
  for (int apart = warp_size / 2; apart > 0; apart /= 2) value += __shfl_xor_sync(~0U, value, apart);
  return value;
}

__device__ inline float warp_max(float value) {
  for (int apart = warp_size / 2; apart > 0; apart /= 2) value = fmaxf(value, __shfl_xor_sync(~0U, value, apart));
  return value;
}

}  // namespace seq2seq::cuda
