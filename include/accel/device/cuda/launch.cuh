/// @file
/// The one place where a kernel is launched, for accel's kernels and for a program's own.
#pragma once

#include <accel/device/cuda/cuda.hpp>

#include <cuda_runtime.h>
#include <source_location>

namespace accel::cuda {

/// The sizes of a kernel launch. It also notes the caller's source line, for the error message.
struct Grid {
  /// `block_count` blocks of `block_size` threads each.
  Grid(dim3 block_count, dim3 block_size, const std::source_location& caller = std::source_location::current())
      : blocks(block_count), threads(block_size), where(caller) {}

  /// @cond
  dim3 blocks;
  dim3 threads;
  std::source_location where;
  /// @endcond
};

/// Launches `kernel` on `stream`, and throws a DeviceError if that fails. It does nothing if there are no blocks.
/// Unlike CUDA's own syntax it checks this launch's status, and never one that is left over from an earlier call.
template <class... Parameters, class... Arguments>
void launch(const Cuda::Stream& stream, const Grid& grid, void (*kernel)(Parameters...),
            const Arguments&... arguments) {
  if (grid.blocks.x == 0 || grid.blocks.y == 0 || grid.blocks.z == 0) return;
  accel::detail::select_gpu(stream.gpu());
  cudaLaunchConfig_t config{};
  config.gridDim = grid.blocks;
  config.blockDim = grid.threads;
  config.stream = stream.get();
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel", grid.where);
}

}  // namespace accel::cuda
