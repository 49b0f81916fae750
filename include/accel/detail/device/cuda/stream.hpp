/// @file
/// CUDA streams and events. No call here makes the host wait. Each makes its GPU the calling thread's current device
/// and leaves it so: switching a new thread back to device 0 would create a context there, for every rank.
#pragma once

#include <accel/device/cuda/check.hpp>
#include <accel/device/device.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>

namespace accel {

class Cuda;

namespace detail {

inline void select_gpu(int gpu) { cuda::check(cudaSetDevice(gpu), "selecting a GPU"); }

/// While any thread captures a CUDA graph, a poll, an allocation or a release fails and spoils the graph, unless it is
/// made in this scope.
class RelaxedCapture {
 public:
  RelaxedCapture() noexcept { exchange(); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { exchange(); }

 private:
  /// Whatever makes it fail is reported by the call that it guards.
  void exchange() noexcept {
    if (cudaThreadExchangeStreamCaptureMode(&mode_) != cudaSuccess) (void)cudaGetLastError();
  }

  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// The deleter of whatever CUDA hands out.
template <class Handle, cudaError_t (*Destroy)(Handle)>
struct CudaRelease {
  int gpu = 0;
  bool owned = true;

  void operator()(Handle handle) const noexcept {
    if (!owned) return;
    warn_on_failure(cudaSetDevice(gpu), "selecting a GPU");
    const RelaxedCapture relaxed;
    warn_on_failure(Destroy(handle), "releasing a CUDA resource");
  }
};

class CudaEvent {
 public:
  [[nodiscard]] bool done() const {
    if (!recorded_) return true;
    select_gpu(event_.get_deleter().gpu);
    const RelaxedCapture relaxed;
    const cudaError_t status = cudaEventQuery(get());
    if (status == cudaErrorNotReady) return (void)cudaGetLastError(), false;
    cuda::check(status, "waiting for an event");
    return true;
  }

  [[nodiscard]] cudaEvent_t get() const noexcept { return event_.get(); }

 private:
  friend class accel::Cuda;
  friend class CudaStream;

  explicit CudaEvent(int gpu) : event_(nullptr, {gpu}) {
    select_gpu(gpu);
    cudaEvent_t event = nullptr;
    cuda::check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
    event_.reset(event);
  }

  std::unique_ptr<CUevent_st, CudaRelease<cudaEvent_t, cudaEventDestroy>> event_;
  bool recorded_ = false;
};

/// The four launchers are defined in <accel/device/cuda/kernels.cuh>, for nvcc. The CMake target accel::nccl
/// instantiates them for accel's own kernels, so that everything else can be compiled by the host's compiler.
class CudaStream {
 public:
  [[nodiscard]] cudaStream_t get() const noexcept { return stream_.get(); }
  [[nodiscard]] int gpu() const noexcept { return stream_.get_deleter().gpu; }

  void copy(void* to, const void* from, std::size_t bytes) {
    if (bytes == 0 || to == from) return;
    select_gpu(gpu());
    cuda::check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, get()), "copying memory");
  }

  void zero(void* to, std::size_t bytes) {
    if (bytes == 0) return;
    select_gpu(gpu());
    cuda::check(cudaMemsetAsync(to, 0, bytes, get()), "clearing memory");
  }

  void record(CudaEvent& event) const {
    select_gpu(gpu());
    cuda::check(cudaEventRecord(event.get(), get()), "recording an event");
    event.recorded_ = true;
  }

  void wait(const CudaEvent& event) {
    if (!event.recorded_) return;
    select_gpu(gpu());
    cuda::check(cudaStreamWaitEvent(get(), event.get(), 0), "ordering one stream after another");
  }

  template <class Kernel>
  void for_each(std::size_t count, Kernel kernel);
  template <class Kernel>
  void reduce(std::size_t count, Kernel kernel, double* out);
  template <class Kernel>
  void for_each_tile(std::size_t tiles, Kernel kernel);
  template <class Kernel>
  void reduce_tiles(std::size_t tiles, Kernel kernel, double* sums);

  // The rest is for accel itself.

  /// Whether its work goes into a CUDA graph instead of being run.
  [[nodiscard]] bool is_capturing() const {
    select_gpu(gpu());
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    cuda::check(cudaStreamIsCapturing(get(), &status), "asking whether a stream is being captured");
    return status != cudaStreamCaptureStatusNone;
  }

  /// A large `reduce` needs scratch memory. It allocates that on first use, which can wait for the whole GPU, unless
  /// the stream has reserved it or has taken that of an idle stream.
  void reserve_scratch();
  void take_scratch(CudaStream& idle) noexcept {
    if (!partial_sums_ && idle.gpu() == gpu()) partial_sums_.swap(idle.partial_sums_);
  }

  /// A range of the host's time, for Nsight. Templates, so that they too can be defined for nvcc alone.
  template <class = void>
  static std::uint64_t begin_range(const char* name);
  template <class = void>
  static void end_range(std::uint64_t range);

 private:
  friend class accel::Cuda;

  static constexpr std::size_t max_partial_sums = 512;

  CudaStream(int gpu, cudaStream_t stream, bool owned) : stream_(stream, {gpu, owned}), partial_sums_(nullptr, {gpu}) {}

  std::unique_ptr<CUstream_st, CudaRelease<cudaStream_t, cudaStreamDestroy>> stream_;
  std::unique_ptr<void, CudaRelease<void*, cudaFree>> partial_sums_;
};

}  // namespace detail
}  // namespace accel
