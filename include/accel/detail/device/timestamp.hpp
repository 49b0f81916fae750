/// @file
/// Kernels that note the time at which their stream reached them.
#pragma once

#include <accel/detail/base/bits.hpp>

#include <cstddef>
#include <cstdint>
#include <ctime>

namespace accel::detail {

inline std::int64_t nanoseconds(clockid_t clock) noexcept {
  timespec time{};
  ::clock_gettime(clock, &time);
  return std::int64_t{time.tv_sec} * 1'000'000'000 + time.tv_nsec;
}

ACCEL_HOST_DEVICE inline std::int64_t device_nanoseconds() {
#ifdef __CUDA_ARCH__
  std::int64_t time = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
#else
  return nanoseconds(CLOCK_MONOTONIC);
#endif
}

struct WriteTimestamp {
  std::int64_t* place;
  std::int64_t offset;

  ACCEL_HOST_DEVICE void operator()(std::size_t /*only*/) const { *place = device_nanoseconds() + offset; }
};

/// How long a stream has been held up, in nanoseconds.
struct WaitTime {
  std::int64_t total;
  std::int64_t since;
};

/// Waits may nest, and no time is counted twice.
struct TimeWait {
  WaitTime* time;
  bool ends;
  double* seconds;  ///< Gets the total, unless null.

  ACCEL_HOST_DEVICE void operator()(std::size_t /*only*/) const {
    const std::int64_t now = device_nanoseconds();
    if (ends) time->total += now - time->since;
    time->since = now;
    if (seconds != nullptr) *seconds = static_cast<double>(time->total) * 1e-9;
  }
};

}  // namespace accel::detail
