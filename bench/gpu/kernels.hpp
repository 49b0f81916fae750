/// @file
/// The kernels that only gpu_step needs.
#pragma once

#include <accel/core/view.hpp>
#include <accel/device/cuda/cuda.hpp>

#include <cstddef>
#include <cstdint>

namespace bench {

/// Uniform values from `low` to `high`. Zeros would draw less power, and can run faster than real data.
void randomize(accel::Cuda::Stream& stream, accel::AnyPointer to, std::size_t count, float low, float high,
               std::uint64_t seed);

/// Keeps the stream busy, so that the host can queue work ahead of it.
void delay(accel::Cuda::Stream& stream, double seconds);

/// As `for_each_tile` or, with `sums`, `reduce_tiles`, but a thread takes two runs of 4 elements instead of one of 8,
/// so that each access of a warp is contiguous. The tiles must be whole and aligned, and of f32 or bf16.
template <class Kernel>
void run_striped(accel::Cuda::Stream& stream, std::size_t tiles, const Kernel& kernel, double* sums);

}  // namespace bench
