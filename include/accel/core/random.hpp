/// @file
/// Random numbers that do not depend on the rank count.
#pragma once

#include <accel/detail/base/bits.hpp>

#include <cstdint>

namespace accel {

/// Says what a KeyedRandom's numbers are for. Equal keys give equal numbers.
struct RandomKey {
  std::uint64_t seed = 0;    ///< The seed of the run.
  std::uint64_t epoch = 0;   ///< The epoch, so that a sample gets new numbers in each.
  std::uint64_t sample = 0;  ///< The sample's index in the data set.
  std::uint64_t site = 0;    ///< Any number that tells the model's random layers apart.
};

/// An endless sequence of random numbers, for dropout and the like, that can be read at any position. A number depends
/// only on the key and the position, and so not on the rank count, the order of the draws, or a resume. It is cheap to
/// copy into a kernel. Do not use it for cryptography.
class KeyedRandom {
 public:
  /// Makes the sequence for this key.
  ACCEL_HOST_DEVICE constexpr explicit KeyedRandom(const RandomKey& key) noexcept
      : key_(detail::mix(detail::mix(detail::mix(key.seed, key.epoch), key.sample), key.site)) {}

  /// The 64 random bits at this position.
  [[nodiscard]] ACCEL_HOST_DEVICE constexpr std::uint64_t bits(std::uint64_t position) const noexcept {
    return detail::mix(key_ + position * detail::golden_ratio);
  }

  /// The number at this position, uniform in [0, 1). For dropout, keep an element if this is at least the rate.
  [[nodiscard]] ACCEL_HOST_DEVICE constexpr float uniform(std::uint64_t position) const noexcept {
    return static_cast<float>(static_cast<std::int32_t>(bits(position) >> 40U)) * 0x1p-24F;
  }

 private:
  std::uint64_t key_;
};

}  // namespace accel
