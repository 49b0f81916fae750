/// @file
/// What a kernel that runs as host code needs from the double.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>

// NOLINTBEGIN(*-non-const-global-variables): CUDA's are globals too.
extern constinit thread_local uint3 threadIdx;
extern constinit thread_local uint3 blockIdx;
extern constinit thread_local uint3 blockDim;
extern constinit thread_local uint3 gridDim;
// NOLINTEND(*-non-const-global-variables)

namespace cuda_double {

cudaError_t launch_on_host(const cudaLaunchConfig_t& config, const std::function<void()>& thread);
void block_barrier();
/// Gives `bits` to the warp, and returns what lane `source` gave.
std::uint64_t exchange(unsigned mask, std::uint64_t bits, unsigned source);
unsigned lane();

}  // namespace cuda_double
