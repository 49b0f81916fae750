/// @file
/// Defines Cuda::Stream's NVTX ranges. They are left out if the toolkit has no NVTX 3, or the file already has an
/// older NVTX, which cannot be mixed with it.
#pragma once

#include <accel/detail/device/cuda/stream.hpp>

#include <cstdint>

#if __has_include(<nvtx3/nvToolsExt.h>) && (!defined(NVTX_VERSION) || NVTX_VERSION >= 3)
#include <nvtx3/nvToolsExt.h>
#endif

namespace accel::detail {

template <class>
std::uint64_t CudaStream::begin_range([[maybe_unused]] const char* name) {
#if NVTX_VERSION >= 3
  return nvtxRangeStartA(name);
#else
  return 0;
#endif
}

template <class>
void CudaStream::end_range([[maybe_unused]] std::uint64_t range) {
#if NVTX_VERSION >= 3
  nvtxRangeEnd(range);
#endif
}

}  // namespace accel::detail
