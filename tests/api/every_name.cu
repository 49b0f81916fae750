// The public names that need CUDA, as a released program may have used them. It is compiled by nvcc with warnings as
// errors; tests/cuda runs what it does. Add to this file, and never change what is in it.
#include <accel/ddp.hpp>
#include <accel/device/cuda/kernels.cuh>
#include <accel/device/cuda/launch.cuh>

namespace {

__global__ void fill(float* values) { values[threadIdx.x] = 1; }

struct Dropout {
  float* values;
  accel::KeyedRandom random;

  ACCEL_HOST_DEVICE void operator()(std::size_t i) const { values[i] *= random.uniform(i) < 0.5F ? 0.0F : 2.0F; }
};

static_assert(accel::Backend<accel::Nccl> && accel::Device<accel::Cuda> && !accel::Cuda::host_memory);
template <class Pass>
concept TakesNativeStream = requires(Pass pass, cudaStream_t stream) { pass.ready(0, stream); };
static_assert(!TakesNativeStream<accel::BackwardPass<accel::Nccl>>);
static_assert(accel::Element<__half> && accel::Element<__nv_bfloat16>);

void train(accel::ProcessGroup<accel::Nccl>& group, cudaStream_t own) {
  const accel::Cuda gpu(group.device().index());
  if (gpu.properties().major >= 8) gpu.require_native(accel::DataType::bf16);
  group.set_stream(gpu.adopt(own));
  accel::Cuda::Stream& stream = group.stream();
  accel::Cuda::Event event = gpu.make_event();
  accel::cuda::check(cudaEventRecord(event.get(), stream.get()), "recording");

  accel::Buffer<float, accel::Cuda> weights(gpu, 32);
  accel::DataParallel ddp(group, {{"weights", {32}, weights.data()}}, {.sharded = stream.gpu() >= 0});
  accel::AdamW optimizer(ddp);
  accel::Checkpoints checkpoints(ddp, optimizer, {.directory = "checkpoints"});
  for (std::size_t step = checkpoints.resume(); step < 2; ++step) {
    const auto pass = ddp.backward_pass();
    accel::cuda::launch(stream, accel::cuda::Grid(1, 32), fill, pass.grad(0));
    stream.for_each(32, Dropout{pass.grad(0), accel::KeyedRandom({.epoch = step})});
    pass.ready(0);
    ddp.step(optimizer);
    if (checkpoints.after(step).stopping) return;
  }
  (void)accel::gather_for_eval(group, accel::eval_shard(group, 32), weights);
}

}  // namespace

void adopt(ncclComm_t& communicator, cudaStream_t stream) {
  accel::ProcessGroup<accel::Nccl> group = accel::join(communicator, {.timeout = 60});
  train(group, stream);
}

int main(int argc, char** argv) {
  return accel::launch<accel::Nccl>(argc, argv, [](auto& group) { train(group, cudaStreamPerThread); }, {.gpu = 0});
}
