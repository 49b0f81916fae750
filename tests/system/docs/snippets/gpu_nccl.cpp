// The code of docs/gpu.md that is in no example.
#include <accel/ddp.hpp>

#include <cuda_runtime.h>
#include <nccl.h>
#include <cstddef>

void train(accel::ProcessGroup<accel::Nccl>& group);

void upload_inputs(accel::ProcessGroup<accel::Nccl>& group, void* inputs, const void* host_inputs, std::size_t bytes) {
  cudaStream_t stream = group.stream().get();
  accel::cuda::check(cudaMemcpyAsync(inputs, host_inputs, bytes, cudaMemcpyHostToDevice, stream), "copying inputs");
}

void keep_own_stream(accel::ProcessGroup<accel::Nccl>& group, cudaStream_t my_stream) {
  group.set_stream(group.device().adopt(my_stream));
}

void keep_own_communicator(ncclComm_t& communicator) {
  accel::ProcessGroup<accel::Nccl> group = accel::join(communicator);
  train(group);
}
