/// @file
/// The two 16-bit storage types. They convert to and from float, rounding to nearest even, and do no arithmetic.
/// The conversions give the same bits as F16C, on host and device, whatever the floating-point flags.
#pragma once

#include <accel/detail/base/bits.hpp>

#include <cstdint>

namespace accel {

/// A 16-bit float (IEEE 754 binary16, or fp16), with 11 significant bits and a largest value of 65504. It is for
/// storage: arithmetic converts it to float.
struct half {
  std::uint16_t bits;  ///< The stored bits.

  half() = default;  ///< Leaves the value uninitialised, as a float does.

  /// Rounds to the nearest value, with ties to even.
  ACCEL_HOST_DEVICE explicit half(float value) noexcept : bits(narrow(detail::bit_cast<std::uint32_t>(value))) {}

  /// Converts to float, exactly.
  ACCEL_HOST_DEVICE operator float() const noexcept {
    const std::uint32_t magnitude = bits & 0x7FFFU;
    std::uint32_t wide = (magnitude << 13U) + 0x38000000U;
    if (magnitude < 0x0400U) wide = detail::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    if (magnitude >= 0x7C00U) wide |= magnitude > 0x7C00U ? 0x7FC00000U : 0x7F800000U;
    return detail::bit_cast<float>(wide | (bits & 0x8000U) << 16U);
  }

 private:
  ACCEL_HOST_DEVICE static std::uint16_t narrow(std::uint32_t wide) noexcept {
    const std::uint32_t magnitude = wide & 0x7FFFFFFFU;
    std::uint32_t result = (magnitude - 0x38000000U + 0xFFFU + (magnitude >> 13U & 1U)) >> 13U;
    // Floats near 0.5 are 2^-24 apart, like subnormal halves, so the addition does the rounding.
    if (magnitude < 0x38800000U) result = detail::bit_cast<std::uint32_t>(detail::bit_cast<float>(magnitude) + 0.5F);
    if (magnitude >= 0x47800000U) result = magnitude > 0x7F800000U ? 0x7E00U | (magnitude >> 13U & 0x3FFU) : 0x7C00U;
    return static_cast<std::uint16_t>(result | (wide >> 16U & 0x8000U));
  }
};

/// A 16-bit float (bf16) that is the upper half of a float, with 8 significant bits and float's range. It is for
/// storage: arithmetic converts it to float.
struct bfloat16 {
  std::uint16_t bits;  ///< The stored bits.

  bfloat16() = default;  ///< Leaves the value uninitialised, as a float does.

  /// Rounds to the nearest value, with ties to even.
  ACCEL_HOST_DEVICE explicit bfloat16(float value) noexcept : bits(narrow(detail::bit_cast<std::uint32_t>(value))) {}

  /// Converts to float, exactly.
  ACCEL_HOST_DEVICE operator float() const noexcept { return detail::bit_cast<float>(std::uint32_t{bits} << 16U); }

 private:
  ACCEL_HOST_DEVICE static std::uint16_t narrow(std::uint32_t wide) noexcept {
    const bool nan = (wide & 0x7FFFFFFFU) > 0x7F800000U;  // Rounding could carry a NaN into infinity or zero.
    return static_cast<std::uint16_t>((nan ? wide | 0x400000U : wide + 0x7FFFU + (wide >> 16U & 1U)) >> 16U);
  }
};

}  // namespace accel
