/// @file
/// Raw CUDA resources for the double's own tests, which use nothing of accel.
#pragma once

#include <cuda_runtime.h>
#include <doctest/doctest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <string>
#include <vector>

#include "cuda_double.hpp"

namespace double_test {

/// A fresh machine whose work waits to be asked for, and a stream on GPU 0.
struct Fixture {
  explicit Fixture(const cuda_double::Settings& settings = {.lag_ms = 60'000}) {
    cuda_double::configure(settings);
    REQUIRE(cudaSetDevice(0) == cudaSuccess);
    stream = make_stream();
  }
  Fixture(const Fixture&) = delete;
  Fixture& operator=(const Fixture&) = delete;
  ~Fixture() {
    for (void* memory : allocations) cudaFree(memory);
    for (cudaStream_t made : streams) cudaStreamDestroy(made);
    CHECK(cuda_double::take_complaints().empty());
  }

  cudaStream_t make_stream() {
    REQUIRE(cudaStreamCreateWithFlags(&streams.emplace_back(), cudaStreamNonBlocking) == cudaSuccess);
    return streams.back();
  }

  template <class T>
  T* allocate(std::size_t count) {
    REQUIRE(cudaMalloc(&allocations.emplace_back(), count * sizeof(T)) == cudaSuccess);
    return static_cast<T*>(allocations.back());
  }

  template <class T>
  T* upload(const std::vector<T>& values, cudaStream_t on = nullptr) {
    T* data = allocate<T>(values.size());
    REQUIRE(cudaMemcpyAsync(data, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice, on ? on : stream) ==
            cudaSuccess);
    return data;
  }

  template <class T>
  std::vector<T> download(const T* data, std::size_t count, cudaStream_t on = nullptr) const {
    std::vector<T> values(count);
    REQUIRE(cudaMemcpyAsync(values.data(), data, count * sizeof(T), cudaMemcpyDeviceToHost, on ? on : stream) ==
            cudaSuccess);
    return values;
  }

  cudaStream_t stream = nullptr;
  std::vector<cudaStream_t> streams;
  std::vector<void*> allocations;
};

inline bool complained_of(const std::string& words) {
  const auto complaints = cuda_double::take_complaints();
  return std::ranges::any_of(complaints, [&](const auto& text) { return text.find(words) != std::string::npos; });
}

/// The wait status of a forked child that runs `body` and exits with its result.
template <class Body>
int status_of_child(Body body) {
  const pid_t child = fork();
  if (child == 0) _exit(body());
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

}  // namespace double_test
