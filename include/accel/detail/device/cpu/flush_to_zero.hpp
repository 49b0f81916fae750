/// @file
/// Makes this thread treat subnormal floats as 0 for a scope. Many processors take a hundred cycles over each.
#pragma once

#include <cstdint>

namespace accel::detail {

class FlushToZero {
 public:
  FlushToZero() noexcept { write(saved_ | flush); }
  FlushToZero(const FlushToZero&) = delete;
  FlushToZero& operator=(const FlushToZero&) = delete;
  ~FlushToZero() { write(saved_); }

 private:
#ifdef __x86_64__
  using Mode = std::uint32_t;
  static constexpr Mode flush = 0x8040;  // MXCSR's FTZ and DAZ.

  static Mode read() noexcept {
    Mode mode = 0;
    __asm__ volatile("stmxcsr %0" : "=m"(mode));
    return mode;
  }
  static void write(Mode mode) noexcept { __asm__ volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }
#else
  using Mode = std::uint64_t;
  static constexpr Mode flush = 1U << 24U;  // FPCR's FZ.

  static Mode read() noexcept {
    Mode mode = 0;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(Mode mode) noexcept { __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#endif

  Mode saved_ = read();
};

}  // namespace accel::detail
