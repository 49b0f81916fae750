/// @file
/// Time in seconds, for deadlines.
#pragma once

#include <algorithm>
#include <ctime>

namespace accel::detail {

inline double now() noexcept {
  timespec time{};
  ::clock_gettime(CLOCK_MONOTONIC, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

inline timespec to_timespec(double seconds) noexcept {
  const auto whole = static_cast<std::time_t>(seconds);
  return {whole, static_cast<long>((seconds - static_cast<double>(whole)) * 1e9)};
}

inline void sleep_for(double seconds) noexcept {
  const timespec time = to_timespec(seconds);
  ::nanosleep(&time, nullptr);
}

/// Counts the time that its owner was awake for. It must be read several times a second: a longer gap means that
/// the process was suspended, and a job resumed after Ctrl-Z should not find all its deadlines passed.
class Stopwatch {
 public:
  double seconds() noexcept {
    const double time = now();
    total_ += std::min(time - last_, 1.0);
    last_ = time;
    return total_;
  }

 private:
  double last_ = now();
  double total_ = 0;
};

}  // namespace accel::detail
