// Lesson 12: on GPUs the host only queues work, and streams keep it in order.
#include <accel/ddp.hpp>
#include <accel/device/cuda/launch.cuh>

#include <cstdio>

#include "course.hpp"

namespace {

__global__ void fill(float* values, float value) { values[blockIdx.x * blockDim.x + threadIdx.x] = value; }

}  // namespace

int main(int argc, char** argv) {
  const bool mistake = course::has_flag(argc, argv, "--mistake");
  return accel::launch<accel::Nccl>(argc, argv, [&](auto& group) {
    accel::Buffer<float, accel::Cuda> values(group.device(), 1024);
    auto side = group.device().make_stream();
    auto filled = group.device().make_event();

    // None of these calls waits for the GPU.
    accel::cuda::launch(side, {4, 256}, fill, values.data(), static_cast<float>(group.rank() + 1));
    side.record(filled);
    if (!mistake) group.stream().wait(filled);
    group.all_reduce(values, accel::ReduceOp::sum, group.stream());

    const float sum = group.to_host(values).back();  // This one does.
    if (group.is_main()) std::printf("%d GPUs: sum %g\n", group.size(), sum);
    group.synchronize(side);  // No stream may still use the buffer when it is freed.
  });
}
