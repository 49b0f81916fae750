/// @file
/// Turns CUDA's status codes into errors that say what was being done and what to try.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/base/log.hpp>

#include <cuda_runtime_api.h>
#include <source_location>
#include <string>
#include <string_view>

namespace accel {
namespace detail {

/// Such an error comes from an earlier kernel, and every later call repeats it.
constexpr bool is_kernel_fault(cudaError_t status) noexcept {
  return status == cudaErrorIllegalAddress || status == cudaErrorAssert ||
         (status >= cudaErrorHardwareStackError && status <= cudaErrorLaunchFailure);
}

inline std::string describe(cudaError_t status) {
  std::string text = cat(cudaGetErrorString(status), " (", cudaGetErrorName(status), ").");
  if (is_kernel_fault(status)) text += " An earlier kernel is at fault: compute-sanitizer will name it.";
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorUnsupportedPtxVersion) {
    text +=
        " The program was not built for this GPU: add its compute capability to CMAKE_CUDA_ARCHITECTURES."
        " A V100 also needs CUDA 12.";
  }
  if (status == cudaErrorMemoryAllocation || status == cudaErrorDevicesUnavailable) {
    text += " Look in nvidia-smi for other processes on this GPU.";
  }
  return text;
}

[[noreturn, gnu::cold]] inline void throw_cuda(cudaError_t status, std::string_view doing,
                                               const std::source_location& where) {
  int gpu = -1;
  const std::string place = cudaGetDevice(&gpu) == cudaSuccess ? cat(" on GPU ", gpu) : "";
  (void)cudaGetLastError();  // Otherwise the user's next launch check would be blamed for this failure.
  throw DeviceError(cat(doing, " failed", place, " at ", where, ": ", describe(status)));
}

/// For destructors. It keeps quiet about a kernel's fault, which a wait reports, and about a process that is exiting.
inline void warn_on_failure(cudaError_t status, std::string_view doing) noexcept {
  if (status == cudaSuccess) return;
  (void)cudaGetLastError();
  if (status != cudaErrorCudartUnloading && !is_kernel_fault(status)) warn(doing, " failed: ", describe(status));
}

}  // namespace detail

namespace cuda {

/// Throws a DeviceError unless `status` is success: `check(cudaMemsetAsync(...), "clearing the cache")`.
inline void check(cudaError_t status, std::string_view doing,
                  const std::source_location& where = std::source_location::current()) {
  if (status != cudaSuccess) [[unlikely]] {
    detail::throw_cuda(status, doing, where);
  }
}

}  // namespace cuda
}  // namespace accel
