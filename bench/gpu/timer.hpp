/// @file
/// The host's time and the GPU's time for some work, apart.
#pragma once

#include "../common/internals.hpp"
#include "../common/measure.hpp"
#include "kernels.hpp"

#include <accel/device/cuda/cuda.hpp>

#include <functional>
#include <memory>
#include <vector>

namespace bench {

struct Times {
  double host = 0;    ///< Seconds to issue the work.
  double device = 0;  ///< Seconds to run it, once all of it is issued.
};

class Timer {
 public:
  /// With no repeats it runs the work once, and gives zeros.
  Timer(accel::Cuda::Stream& stream, int repeats) : stream_(stream), repeats_(repeats) {}

  /// Medians. `prepare` comes before each run of `work`, and is not timed.
  Times operator()(const std::function<void()>& prepare, const std::function<void()>& work) {
    std::vector<double> host;
    std::vector<double> device;
    for (int run = repeats_ > 0 ? -warm_ups : -1; run < repeats_; ++run) {
      if (run >= 0) delay(stream_, head_start);
      prepare();
      check(cudaEventRecord(start_.get(), stream_.get()));
      const double begun = now();
      work();
      const double issued = now();
      check(cudaEventRecord(end_.get(), stream_.get()));
      check(cudaEventSynchronize(end_.get()));
      float milliseconds = 0;
      check(cudaEventElapsedTime(&milliseconds, start_.get(), end_.get()));
      if (run < 0) continue;
      host.push_back(issued - begun);
      device.push_back(static_cast<double>(milliseconds) * 1e-3);
    }
    if (repeats_ == 0) return {};
    require(median(host) < head_start, "the host took ", median(host),
            " s to issue the work, so the GPU's time would include waiting for it.");
    return {median(host), median(device)};
  }

 private:
  using Event = std::unique_ptr<CUevent_st, CudaRelease<cudaEvent_t, cudaEventDestroy>>;

  static constexpr int warm_ups = 3;
  static constexpr double head_start = 0.01;

  static void check(cudaError_t status) { accel::cuda::check(status, "timing the GPU"); }

  [[nodiscard]] Event make_event() const {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDefault));
    return {event, {stream_.gpu()}};
  }

  accel::Cuda::Stream& stream_;
  int repeats_;
  Event start_ = make_event();
  Event end_ = make_event();
};

}  // namespace bench
