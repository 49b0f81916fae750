#include <cmath>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "fixture.hpp"

namespace double_test {

TEST_CASE("the double's GPUs follow its settings and CUDA_VISIBLE_DEVICES") {
  const auto count_with = [](const char* visible) {
    setenv("CUDA_VISIBLE_DEVICES", visible, 1);
    cuda_double::configure({.gpus = 4});
    int count = -1;
    return cudaGetDeviceCount(&count) == cudaErrorNoDevice ? 0 : count;
  };
  CHECK(count_with("") == 0);
  CHECK(count_with("1,1") == 0);
  CHECK(count_with("0,9,1") == 1);
  CHECK(count_with("GPU-02") == 1);
  CHECK(count_with("3,1") == 2);
  cudaDeviceProp properties{};
  CHECK(cudaGetDeviceProperties(&properties, 0) == cudaSuccess);
  CHECK(properties.uuid.bytes[0] == 3);
  CHECK(cudaSetDevice(2) == cudaErrorInvalidDevice);
  unsetenv("CUDA_VISIBLE_DEVICES");

  cuda_double::configure({.driver = 0});
  int count = -1;
  CHECK(cudaGetDeviceCount(&count) == cudaErrorInsufficientDriver);
  CHECK(count == -1);
}

TEST_CASE_FIXTURE(Fixture, "the double refuses a child forked after CUDA was initialized") {
  CHECK(status_of_child([] { return cudaSetDevice(0) == cudaErrorInitializationError ? 0 : 1; }) == 0);
}

TEST_CASE_FIXTURE(Fixture, "the double captures work for later, and a poll spoils the capture") {
  char* byte = upload(std::vector<char>{1});
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t runnable = nullptr;
  REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
  CHECK(cudaMemsetAsync(byte, 7, 1, stream) == cudaSuccess);
  REQUIRE(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
  CHECK(download(byte, 1)[0] == 1);
  REQUIRE(cudaGraphInstantiateWithFlags(&runnable, graph, 0) == cudaSuccess);
  CHECK(cudaGraphDestroy(graph) == cudaSuccess);
  CHECK(cudaGraphLaunch(runnable, stream) == cudaSuccess);
  CHECK(download(byte, 1)[0] == 7);
  CHECK(cudaGraphExecDestroy(runnable) == cudaSuccess);

  cudaStream_t other = make_stream();
  REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
  CHECK(cudaStreamQuery(other) == cudaErrorStreamCaptureUnsupported);
  CHECK(cudaStreamEndCapture(stream, &graph) == cudaErrorStreamCaptureInvalidated);
}

TEST_CASE_FIXTURE(Fixture, "the double's new memory is NaN, and runs out") {
  CHECK(std::isnan(download(allocate<float>(3), 3)[2]));
  void* memory = nullptr;
  CHECK(cudaMalloc(&memory, std::size_t{4096} << 20U) == cudaErrorMemoryAllocation);
  CHECK(cudaGetLastError() == cudaErrorMemoryAllocation);
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE("the double's sealed memory is a segfault for the host") {
  Fixture machine({.seal = true});
  const volatile int* data = machine.upload(std::vector{7});
  CHECK(machine.download(const_cast<const int*>(data), 1)[0] == 7);
  const int status = status_of_child([&] { return std::signal(SIGSEGV, [](int) { _exit(42); }), *data; });
  CHECK(WEXITSTATUS(status) == 42);
}

TEST_CASE_FIXTURE(Fixture, "the double runs work only once it is waited for, and a wait binds to the newest record") {
  int* pinned = nullptr;
  REQUIRE(cudaMallocHost(&pinned, 2 * sizeof(int)) == cudaSuccess);
  const int* data = upload(std::vector{5});
  cudaEvent_t event = nullptr;
  cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  cudaStream_t other = make_stream();
  CHECK(cudaStreamWaitEvent(other, event) != cudaSuccess);
  CHECK(complained_of("never recorded"));

  cudaMemcpyAsync(pinned, data, sizeof(int), cudaMemcpyDefault, stream);
  cudaEventRecord(event, stream);
  cudaStreamWaitEvent(other, event);
  cudaMemcpyAsync(pinned + 1, data, sizeof(int), cudaMemcpyDefault, stream);
  cudaEventRecord(event, stream);
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
  CHECK(pinned[0] == -1);
  CHECK(cudaStreamSynchronize(other) == cudaSuccess);
  CHECK(pinned[0] == 5);
  CHECK(pinned[1] == -1);
  while (cudaEventQuery(event) == cudaErrorNotReady) {
  }
  CHECK(pinned[1] == 5);
  cudaEventDestroy(event);
  cudaFreeHost(pinned);
}

TEST_CASE_FIXTURE(Fixture, "the double refuses stream 0, stale handles, overruns, overlaps and a wrong direction") {
  auto* data = allocate<char>(10);
  char host[10] = {};
  CHECK(cudaMemsetAsync(data, 0, 10, nullptr) != cudaSuccess);
  CHECK(complained_of("default stream"));
  CHECK(cudaMemsetAsync(data + 1, 0, 10, stream) != cudaSuccess);
  CHECK(complained_of("1 bytes past the end"));
  CHECK(cudaMemcpyAsync(data, data + 1, 5, cudaMemcpyDefault, stream) != cudaSuccess);
  CHECK(complained_of("overlap"));
  CHECK(cudaMemcpyAsync(host, data, 10, cudaMemcpyHostToDevice, stream) != cudaSuccess);
  CHECK(complained_of("direction"));
  cudaSetDevice(1);
  CHECK(cudaMemsetAsync(data, 0, 10, make_stream()) != cudaSuccess);
  CHECK(complained_of("another GPU"));
  cudaStreamDestroy(streams.back());
  CHECK(cudaStreamQuery(streams.back()) != cudaSuccess);
  CHECK(complained_of("no such stream"));
  streams.pop_back();
}

TEST_CASE_FIXTURE(Fixture, "the double counts allocations, and the age of the work that the host polls") {
  cudaEvent_t event = nullptr;
  cuda_double::reset_counters();
  cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  cudaEventRecord(event, stream);
  for (int i = 0; i < 3; ++i) cuda_double::next_step();
  (void)cudaEventQuery(event);
  CHECK(cuda_double::counters().allocations == 1);
  CHECK(cuda_double::counters().youngest_wait == 3);
  upload(std::vector{1});
  CHECK(cuda_double::counters().allocations == 2);
  CHECK(cuda_double::counters().youngest_wait == 0);
  cudaEventDestroy(event);
}

TEST_CASE("the double's injected fault strikes one call on one GPU") {
  Fixture machine({.faults = "cudaMemsetAsync:2@0,cudaMemsetAsync:1@1"});
  auto* data = machine.allocate<char>(1);
  CHECK(cudaMemsetAsync(data, 0, 1, machine.stream) == cudaSuccess);
  CHECK(cudaMemsetAsync(data, 0, 1, machine.stream) == cudaErrorUnknown);
  CHECK(cudaMemsetAsync(data, 0, 1, machine.stream) == cudaSuccess);
}

}  // namespace double_test
