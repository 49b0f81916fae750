/// @file
/// Makes kernel source compile as host code: the compiler includes it ahead of every .cu file. It supplies the part of
/// the device language that plain kernels use: indices, static shared memory, barriers, full-warp shuffles and atomics.
#pragma once

// The CUDA headers leave these alone if they are already defined. One thread runs a whole block at a time.
#define __global__
#define __device__
#define __host__
#define __shared__ static thread_local

#include <cuda_runtime.h>
#include <math.h>

#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "kernel.hpp"

#undef __launch_bounds__
#define __launch_bounds__(...)

namespace cuda_double {

/// Stands in for cudaLaunchKernelEx, whose C entry point would lose the arguments' types.
template <class... Parameters, class... Arguments>
cudaError_t launch(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...), Arguments&&... arguments) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...), "a kernel's arguments are copied as bytes");
  // NOLINTNEXTLINE(bugprone-sizeof-expression): the size of a pointer is what counts.
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "a kernel takes at most 4 KiB of arguments");
  return [&](Parameters... copies) { return launch_on_host(*config, [=] { kernel(copies...); }); }(arguments...);
}

template <class T>
T shuffle(unsigned mask, T value, unsigned source) {
  static_assert(std::is_arithmetic_v<T>);
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = exchange(mask, bits, source < 32 ? source : lane());
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

/// A kernel's threads take turns on one host thread, so its atomics need only look atomic.
template <class T>
T replace(T* target, T value) {
  const T old = *target;
  *target = value;
  return old;
}

}  // namespace cuda_double

#define cudaLaunchKernelEx cuda_double::launch

inline void __syncthreads() { cuda_double::block_barrier(); }
inline void __syncwarp(unsigned mask = ~0U) { cuda_double::exchange(mask, 0, cuda_double::lane()); }
inline void __threadfence() {}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lane_mask) {
  return cuda_double::shuffle(mask, value, cuda_double::lane() ^ static_cast<unsigned>(lane_mask));
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned distance) {
  return cuda_double::shuffle(mask, value, cuda_double::lane() + distance);
}

template <class T>
T atomicAdd(T* target, std::type_identity_t<T> value) {
  return cuda_double::replace(target, static_cast<T>(*target + value));
}

template <class T>
T __ldcg(const T* source) {
  return *source;
}

inline float __fmul_rn(float a, float b) { return a * b; }
inline float rsqrtf(float x) { return 1.0F / sqrtf(x); }
inline unsigned __float_as_uint(float x) { return std::bit_cast<unsigned>(x); }
inline float __uint_as_float(unsigned x) { return std::bit_cast<float>(x); }
