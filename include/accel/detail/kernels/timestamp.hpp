/// @file
/// A kernel that notes the time at which its stream reached it.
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

struct WriteTimestamp {
  std::int64_t* place;
  std::int64_t offset;

  ACCEL_HOST_DEVICE void operator()(std::size_t /*only*/) const {
    std::int64_t time = 0;
#ifdef __CUDA_ARCH__
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
#else
    time = nanoseconds(CLOCK_MONOTONIC);
#endif
    *place = time + offset;
  }
};

}  // namespace accel::detail
