/// @file
/// What a sweep needs of a GPU beyond accel's calls: its name, its memory, and times in stream order.
#pragma once

#include "../common/internals.hpp"
#include "accel_engine.hpp"

#include <accel/comm/nccl/nccl.hpp>

#include <array>
#include <cstdio>
#include <memory>
#include <vector>

namespace bench {

class NcclEngine final : public AccelEngine<accel::Nccl> {
 public:
  using AccelEngine::AccelEngine;

  Site site() override {
    Site site = AccelEngine::site();
    site.nccl_version = loaded_nccl_version();
    site.library += cat(' ', nccl_version_text(site.nccl_version));
    return site;
  }

  MemoryUse memory() override {
    std::size_t free = 0;
    std::size_t total = 0;
    accel::cuda::check(cudaMemGetInfo(&free, &total), "asking how much memory is left");
    return {static_cast<double>(total - free), static_cast<double>(free)};
  }

  void begin_marks(std::size_t most) override {
    marked_ = 0;
    while (events_.size() < most) {
      cudaEvent_t event = nullptr;
      check(cudaEventCreateWithFlags(&event, cudaEventDefault));
      events_.push_back({event, {group().device().index()}});
    }
  }

  void mark() override { check(cudaEventRecord(events_[marked_++].get(), group().stream().get())); }

  /// Each is timed from the one before, since a float of milliseconds is too coarse for the whole.
  std::vector<double> marks() override {
    std::vector<double> times(marked_);
    for (std::size_t i = 1; i < marked_; ++i) {
      float milliseconds = 0;
      check(cudaEventElapsedTime(&milliseconds, events_[i - 1].get(), events_[i].get()));
      times[i] = times[i - 1] + static_cast<double>(milliseconds) * 1e-3;
    }
    return times;
  }

 private:
  static void check(cudaError_t status) { accel::cuda::check(status, "timing an iteration"); }

  [[nodiscard]] Place place() const override {
    const cudaDeviceProp gpu = group().device().properties();
    std::array<char, 32> bus{};
    (void)std::snprintf(bus.data(), bus.size(), "%04x:%02x:%02x", gpu.pciDomainID, gpu.pciBusID, gpu.pciDeviceID);
    return {group().device().index(), bus.data(), gpu.name};
  }

  std::vector<std::unique_ptr<CUevent_st, CudaRelease<cudaEvent_t, cudaEventDestroy>>> events_;
  std::size_t marked_ = 0;
};

}  // namespace bench
