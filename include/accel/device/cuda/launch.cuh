/// @file
/// The one place where a kernel is launched, for accel's kernels and for a program's own.
#pragma once

#include <accel/device/cuda/cuda.hpp>

#include <cuda_runtime.h>
#include <source_location>

namespace accel::cuda {

/// The sizes of a launch. It also notes the caller's line, for the error message.
struct Grid {
  Grid(dim3 block_count, dim3 block_size, const std::source_location& caller = std::source_location::current())
      : blocks(block_count), threads(block_size), where(caller) {}

  dim3 blocks;
  dim3 threads;
  std::source_location where;
};

/// `kernel<<<blocks, threads, 0, stream>>>(arguments...)`, checked, and nothing at all if there are no blocks.
/// Unlike that syntax it gets this launch's own status, never one left over from an earlier call.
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
