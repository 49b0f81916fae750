/// @file
/// The work that a device is timed on. Every result is exact, so it is checked too.
#pragma once

#include <accel/detail/base/bits.hpp>

#include <cstddef>
#include <cstdint>

namespace bench::cluster {

struct WritePattern {
  std::uint64_t* words;

  ACCEL_HOST_DEVICE void operator()(std::size_t i) const { words[i] = accel::detail::mix(i, 1); }
};

struct CheckPattern {
  const std::uint64_t* words;
  int* wrong;

  ACCEL_HOST_DEVICE void operator()(std::size_t i) const {
    if (words[i] != accel::detail::mix(i, 1)) *wrong = 1;
  }
};

/// Independent chains of multiplications and additions in float, which touch no memory. They follow the clock rate.
struct MultiplyAdd {
  static constexpr int chains = 16;
  static constexpr int length = 1024;
  static constexpr double operations = 2.0 * chains * length;

  float one;  ///< Given at run time, so that the compiler cannot leave the multiplication out.
  int* wrong;

  ACCEL_HOST_DEVICE void operator()(std::size_t i) const {
    const auto step = static_cast<float>(1 + i % 509);
    float sums[chains];
    for (int c = 0; c < chains; ++c) sums[c] = static_cast<float>(c);
    for (int n = 0; n < length; ++n) {
      for (float& sum : sums) sum = sum * one + step;
    }
    for (int c = 0; c < chains; ++c) {
      if (sums[c] != static_cast<float>(c) + step * length) *wrong = 1;
    }
  }
};

}  // namespace bench::cluster
