/// @file
/// One NVIDIA GPU as a Device.
#pragma once

#include <accel/core/element.hpp>
#include <accel/detail/device/cuda/inventory.hpp>
#include <accel/detail/device/cuda/stream.hpp>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cstddef>
#include <cstring>
#include <string>
#include <string_view>

namespace accel {

// clang-format off
template <> struct ElementTraits<__half> : ElementOf<DataType::f16> {};
template <> struct ElementTraits<__nv_bfloat16> : ElementOf<DataType::bf16> {};
// clang-format on

/// One NVIDIA GPU as a Device. Allocating and freeing can wait for all of the GPU's work, collectives too, so do both
/// outside the training loop.
class Cuda {
 public:
  static constexpr std::string_view name = "cuda";  ///< The name of this kind of device.
  static constexpr bool host_memory = false;        ///< The host cannot read this device's memory directly.

  /// A CUDA event. It has `done()`, as Cpu::Event does, and `get()`, which returns the `cudaEvent_t`.
  using Event = detail::CudaEvent;

  /// A CUDA stream. It has the members of Cpu::Stream except `run`, and they do not wait for the work. `get()` returns
  /// the `cudaStream_t`, and `gpu()` the index of its GPU. To pass `for_each` or `reduce` a function object of your
  /// own, include `<accel/device/cuda/kernels.cuh>` in a file that nvcc compiles.
  using Stream = detail::CudaStream;

  /// The visible GPU of that index, which becomes the calling thread's current device.
  explicit Cuda(int index) : index_(index) {
    const detail::GpuInventory inventory = detail::gpu_inventory(detail::count_gpus_here());
    if (inventory.gpus == 0) throw DeviceError(detail::cat("no GPU can be used: ", inventory.summary, '.'));
    if (index < 0 || index >= inventory.gpus) {
      throw DeviceError(detail::cat("there is no GPU ", index, ": this process sees ",
                                    detail::counted(inventory.gpus, "GPU"), ". Check CUDA_VISIBLE_DEVICES."));
    }
    detail::select_gpu(index);
  }

  /// The GPU's index among those that this process sees.
  [[nodiscard]] int index() const noexcept { return index_; }

  /// What `cudaGetDeviceProperties` says of this GPU.
  [[nodiscard]] cudaDeviceProp properties() const {
    cudaDeviceProp properties{};
    cuda::check(cudaGetDeviceProperties(&properties, index_), "reading the GPU's properties");
    return properties;
  }

  /// Throws a DeviceError if the GPU would have to emulate arithmetic in `type`. A V100 or T4 emulates bf16, which is
  /// then slower than fp32.
  void require_native(DataType type) const {
    if (type != DataType::bf16) return;
    const cudaDeviceProp gpu = properties();
    if (gpu.major >= 8) return;
    throw DeviceError(detail::cat("GPU ", index_, " (", gpu.name, ", compute capability ", gpu.major, '.', gpu.minor,
                                  ") has no bf16 tensor cores, which came with 8.0. Use fp16 with loss scaling."));
  }

  /// Makes a new stream, which is not ordered against CUDA's default stream. One for communication gets the highest
  /// priority, so that its work does not queue behind the backward pass.
  [[nodiscard]] Stream make_stream(StreamUse use = StreamUse::compute) const {
    detail::select_gpu(index_);
    int normal = 0;
    int urgent = 0;
    cuda::check(cudaDeviceGetStreamPriorityRange(&normal, &urgent), "reading the stream priorities");
    cudaStream_t stream = nullptr;
    cuda::check(
        cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, use == StreamUse::compute ? normal : urgent),
        "creating a stream");
    return {index_, stream, true};
  }

  /// Wraps a stream that you made on this GPU. It stays yours, and must outlive the result.
  [[nodiscard]] Stream adopt(cudaStream_t stream) const noexcept { return {index_, stream, false}; }

  /// Makes an event that has not been recorded.
  [[nodiscard]] Event make_event() const { return Event(index_); }

  /// Allocates zeroed memory, or throws a DeviceError. A Buffer does this for you, and frees it too.
  [[nodiscard]] void* allocate(std::size_t bytes, Memory where) const {
    detail::select_gpu(index_);
    const detail::RelaxedCapture relaxed;
    void* memory = nullptr;
    const cudaError_t status = where == Memory::pinned ? cudaMallocHost(&memory, bytes) : cudaMalloc(&memory, bytes);
    if (status == cudaErrorMemoryAllocation) throw_out_of_memory(bytes, where);
    cuda::check(status, "allocating memory");
    if (where == Memory::pinned) return bytes == 0 ? memory : std::memset(memory, 0, bytes);

    std::unique_ptr<void, detail::CudaRelease<void*, cudaFree>> owner(memory, {index_});
    Stream alone = make_stream();  // It holds no collective, so this wait depends on no other rank.
    alone.zero(memory, bytes);
    cuda::check(cudaStreamSynchronize(alone.get()), "clearing new memory");
    return owner.release();
  }

  /// Frees memory from `allocate`. Pass the same size and kind of memory.
  void deallocate(void* memory, std::size_t /*bytes*/, Memory where) const noexcept {
    if (where == Memory::pinned) return detail::CudaRelease<void*, cudaFreeHost>{index_}(memory);
    detail::CudaRelease<void*, cudaFree>{index_}(memory);
  }

 private:
  [[noreturn]] void throw_out_of_memory(std::size_t bytes, Memory where) const {
    (void)cudaGetLastError();
    const auto mib = [](std::size_t size) { return detail::divide_up(size, std::size_t{1} << 20U); };
    if (where == Memory::pinned) {
      throw DeviceError(
          detail::cat("the host cannot pin another ", mib(bytes), " MiB of memory for GPU ", index_, '.'));
    }
    std::size_t free = 0;
    std::size_t total = 0;
    cuda::check(cudaMemGetInfo(&free, &total), "asking how much memory is left, after running out,");
    throw DeviceError(detail::cat("GPU ", index_, " is out of memory: ", mib(bytes), " MiB were asked for, and ",
                                  mib(free), " of ", mib(total),
                                  " MiB are free. Lower the micro-batch, shard the "
                                  "optimizer, or look in nvidia-smi for other processes on this GPU."));
  }

  int index_;
};

static_assert(Device<Cuda>);

/// @cond
inline void detail::CudaStream::reserve_scratch() {
  if (!partial_sums_) partial_sums_.reset(Cuda(gpu()).allocate(max_partial_sums * sizeof(double), Memory::device));
}
/// @endcond

}  // namespace accel
