// What a launch through NCCL costs: blocking, non-blocking as accel has it, and replayed from a CUDA graph. On one GPU
// only a send to oneself takes NCCL's whole path, since a lone rank's collectives are plain copies.
#include "../common/flags.hpp"
#include "../common/internals.hpp"
#include "../common/measure.hpp"

#include <accel/device/buffer.hpp>
#include <accel/device/cuda/cuda.hpp>

#include <algorithm>
#include <cstdio>
#include <functional>
#include <memory>
#include <vector>

namespace bench {
namespace {

constexpr std::size_t bytes = 1024;

class SelfSend {
 public:
  explicit SelfSend(bool blocking) {
    ncclUniqueId id{};
    finish(ncclGetUniqueId(&id));
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = blocking ? 1 : 0;
    finish(ncclCommInitRankConfig(&communicator_, 1, id, 0, &config));
    check(cudaMemsetAsync(data_.data(), 7, bytes, stream_.get()));
  }

  SelfSend(const SelfSend&) = delete;
  SelfSend& operator=(const SelfSend&) = delete;

  ~SelfSend() {
    graph_.reset();  // NCCL waits for the graphs that hold its work.
    (void)ncclCommAbort(communicator_);
  }

  void send() {
    check(ncclGroupStart());
    check(ncclSend(data_.data(), bytes, ncclUint8, 0, communicator_, stream_.get()));
    check(ncclRecv(data_.data() + bytes, bytes, ncclUint8, 0, communicator_, stream_.get()));
    finish(ncclGroupEnd());
  }

  /// After a plain `send`, because the first one allocates.
  void capture() {
    cudaGraph_t captured = nullptr;
    check(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeThreadLocal));
    send();
    check(cudaStreamEndCapture(stream_.get(), &captured));
    const std::unique_ptr<CUgraph_st, CudaRelease<cudaGraph_t, cudaGraphDestroy>> owner(captured);
    cudaGraphExec_t graph = nullptr;
    check(cudaGraphInstantiateWithFlags(&graph, captured, 0));
    graph_.reset(graph);
  }

  void replay() { check(cudaGraphLaunch(graph_.get(), stream_.get())); }

  /// Prints the median host time of `calls` launches back to back, and their mean time with the wait for the GPU.
  void measure(const std::string& name, int calls, const std::function<void()>& launch) {
    launch();
    stream_.zero(data_.data() + bytes, bytes);
    check(cudaStreamSynchronize(stream_.get()));
    std::vector<double> host;
    const double start = now();
    for (int call = 0; call < std::max(calls, 1); ++call) {
      const double begun = now();
      launch();
      host.push_back(now() - begun);
    }
    check(cudaStreamSynchronize(stream_.get()));
    const double whole = (now() - start) / std::max(calls, 1);

    std::vector<char> received(bytes);
    stream_.copy(received.data(), data_.data() + bytes, bytes);
    check(cudaStreamSynchronize(stream_.get()));
    if (received != std::vector<char>(bytes, 7)) throw accel::DeviceError(name + ": the data did not arrive.");
    calls == 0 ? std::printf("self-send, %s: not timed\n", name.c_str())
               : std::printf("self-send, %s: %.1f us (host %.1f)\n", name.c_str(), whole * 1e6, median(host) * 1e6);
    (void)std::fflush(stdout);
  }

 private:
  static void check(cudaError_t status) { accel::cuda::check(status, "sending to oneself"); }

  void check(ncclResult_t result) const {
    if (result == ncclSuccess || result == ncclInProgress) return;
    throw accel::DeviceError("sending to oneself failed: " + describe(result, communicator_));
  }

  void finish(ncclResult_t result) const {
    while ((result = state_after(result, communicator_)) == ncclInProgress) ::sched_yield();
    check(result);
  }

  accel::Cuda gpu_{0};
  accel::Cuda::Stream stream_ = gpu_.make_stream();
  accel::Buffer<char, accel::Cuda> data_{gpu_, 2 * bytes};
  ncclComm_t communicator_ = nullptr;
  std::unique_ptr<CUgraphExec_st, CudaRelease<cudaGraphExec_t, cudaGraphExecDestroy>> graph_;
};

int run(int argc, char** argv) {
  int repeats = 500;
  bool untimed = false;
  const std::vector<Flag> flags{
      {0, "repeats", "N", "timed launches of each kind (500)", number_into(repeats, 1, 100'000)},
      {0, "untimed", "", "run everything once, for the simulated GPU", switch_on(untimed)}};
  if (!parse_flags(argc, argv, "Times NCCL's send of 1 KiB to oneself, on one GPU.", flags)) return 0;
  for (const bool blocking : {true, false}) {
    const std::string mode = blocking ? "blocking" : "non-blocking";
    SelfSend sender(blocking);
    sender.measure(mode, untimed ? 0 : repeats, [&] { sender.send(); });
    sender.capture();
    sender.measure(mode + " graph", untimed ? 0 : repeats, [&] { sender.replay(); });
  }
  return 0;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  return bench::guarded([&] { return bench::run(argc, argv); });
}
