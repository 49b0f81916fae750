#include "kernel_prelude.hpp"

#include <numeric>

#include "fixture.hpp"

namespace double_test {
namespace {

template <class... Parameters, class... Arguments>
cudaError_t start(cudaStream_t stream, dim3 grid, dim3 block, void (*kernel)(Parameters...), Arguments... arguments) {
  cudaLaunchConfig_t config{};
  config.gridDim = grid;
  config.blockDim = block;
  config.stream = stream;
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

__global__ void number_threads(unsigned* out) {
  const unsigned block = blockIdx.y * gridDim.x + blockIdx.x;
  const unsigned index = (block * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  out[index] = index;
}

__global__ void sum_block(unsigned* out, bool with_barrier) {
  __shared__ unsigned warp_sums[3];
  if (threadIdx.x >= 96) return;
  unsigned value = threadIdx.x + blockIdx.x;
  for (int mask = 16; mask > 0; mask /= 2) value += __shfl_xor_sync(~0U, value, mask);
  if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = with_barrier ? value : value + 1;
  if (with_barrier) __syncthreads();
  if (threadIdx.x == 95) out[blockIdx.x] = warp_sums[0] + warp_sums[1] + warp_sums[2] - (with_barrier ? 0 : 3);
}

__global__ void diverge() { threadIdx.x == 0 ? __syncthreads() : __syncwarp(); }

}  // namespace

TEST_CASE_FIXTURE(Fixture, "the double runs every thread of a grid once") {
  auto* out = allocate<unsigned>(90);
  REQUIRE(start(stream, {3, 2}, {5, 3}, number_threads, out) == cudaSuccess);
  std::vector<unsigned> expected(90);
  std::iota(expected.begin(), expected.end(), 0U);
  CHECK(download(out, 90) == expected);
  CHECK(start(stream, 0, 32, number_threads, out) == cudaErrorInvalidConfiguration);
  CHECK(start(stream, 1, 1025, number_threads, out) == cudaErrorInvalidConfiguration);
  CHECK(complained_of("too large"));
}

TEST_CASE_FIXTURE(Fixture, "the double's barriers and shuffles work, and a missing barrier gives a wrong sum") {
  auto* out = allocate<unsigned>(2);
  const std::vector<unsigned> expected{4560, 4656};
  start(stream, 2, 128, sum_block, out, true);
  CHECK(download(out, 2) == expected);
  start(stream, 2, 128, sum_block, out, false);
  CHECK(download(out, 2) != expected);
}

TEST_CASE_FIXTURE(Fixture, "the double reports threads that wait at different barriers") {
  start(stream, 1, 32, diverge);
  CHECK(cudaStreamSynchronize(stream) == cudaErrorLaunchFailure);
  CHECK(complained_of("different barriers"));
}

TEST_CASE("the double reports a kernel's fault late, and for good") {
  Fixture machine({.lag_ms = 60'000, .faults = "kernel:1"});
  auto* out = machine.allocate<unsigned>(1);
  CHECK(start(machine.stream, 1, 1, number_threads, out) == cudaSuccess);
  CHECK(cudaStreamSynchronize(machine.stream) == cudaErrorIllegalAddress);
  CHECK(cudaMemsetAsync(out, 0, 1, machine.stream) == cudaErrorIllegalAddress);
}

}  // namespace double_test
