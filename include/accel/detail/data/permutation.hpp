/// @file
/// A shuffle that is computed instead of stored: O(1) memory, O(1) expected time for any position, and integer
/// arithmetic only, so it is the same on every standard library. Checkpoints depend on it never changing.
#pragma once

#include <accel/detail/base/bits.hpp>

#include <algorithm>
#include <bit>
#include <cstdint>

namespace accel::detail {

class Permutation {
 public:
  /// The identity.
  Permutation() = default;

  Permutation(std::uint64_t size, std::uint64_t key) noexcept
      : size_(size), key_(key), half_bits_(std::max(3U, (static_cast<unsigned>(std::bit_width(size - 1)) + 1) / 2)) {}

  /// A Feistel network permutes the next power of four; following its cycle until it is back in range permutes `size`.
  [[nodiscard]] std::uint64_t operator()(std::uint64_t position) const noexcept {
    if (size_ == 0) return position;
    const std::uint64_t mask = (std::uint64_t{1} << half_bits_) - 1;
    do {
      for (std::uint64_t round = 1; round <= rounds; ++round) {
        const std::uint64_t low = position & mask;
        position = low << half_bits_ | ((position >> half_bits_ ^ mix(key_ + round * golden_ratio + low)) & mask);
      }
    } while (position >= size_);
    return position;
  }

 private:
  static constexpr std::uint64_t rounds = 8;

  std::uint64_t size_ = 0;
  std::uint64_t key_ = 0;
  unsigned half_bits_ = 0;
};

}  // namespace accel::detail
