/// @file
/// Random numbers that are a pure function of what they are for, so they do not depend on the rank count, on the
/// order of the draws, or on a resume. Not for cryptography.
#pragma once

#include <accel/detail/base/bits.hpp>

#include <cstdint>

namespace accel {

struct RandomKey {
  std::uint64_t seed = 0;
  std::uint64_t epoch = 0;
  std::uint64_t sample = 0;  ///< The sample's index in the data set.
  std::uint64_t site = 0;    ///< Any number that tells the model's random layers apart.
};

/// An endless row of random numbers, read at any position in O(1). Cheap to copy into a kernel.
class KeyedRandom {
 public:
  ACCEL_HOST_DEVICE constexpr explicit KeyedRandom(const RandomKey& key) noexcept
      : key_(detail::mix(detail::mix(detail::mix(key.seed, key.epoch), key.sample), key.site)) {}

  [[nodiscard]] ACCEL_HOST_DEVICE constexpr std::uint64_t bits(std::uint64_t position) const noexcept {
    return detail::mix(key_ + position * detail::golden_ratio);
  }

  /// Uniform in [0, 1). For dropout, keep an element if this is at least the rate.
  [[nodiscard]] ACCEL_HOST_DEVICE constexpr float uniform(std::uint64_t position) const noexcept {
    return static_cast<float>(static_cast<std::int32_t>(bits(position) >> 40U)) * 0x1p-24F;
  }

 private:
  std::uint64_t key_;
};

}  // namespace accel
