/// @file
/// std::mt19937, whose header would cost every user of accel more compile time than all of the samplers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace accel::detail {

class MersenneTwister {
 public:
  explicit MersenneTwister(std::uint32_t seed) noexcept {
    for (std::uint32_t i = 0; i < state_.size(); ++i) {
      state_[i] = seed;
      seed = 1812433253U * (seed ^ seed >> 30U) + i + 1;
    }
  }

  std::uint32_t operator()() noexcept {
    const std::size_t i = std::exchange(next_, (next_ + 1) % state_.size());
    const std::uint32_t pair = (state_[i] & 0x80000000U) | (state_[next_] & 0x7FFFFFFFU);
    std::uint32_t value = state_[i] = state_[(i + 397) % state_.size()] ^ pair >> 1U ^ (pair & 1U) * 0x9908B0DFU;
    value ^= value >> 11U;
    value ^= value << 7U & 0x9D2C5680U;
    value ^= value << 15U & 0xEFC60000U;
    return value ^ value >> 18U;
  }

 private:
  std::array<std::uint32_t, 624> state_{};
  std::size_t next_ = 0;
};

}  // namespace accel::detail
