// Every expectation is on the bits, so this file also passes under -Ofast.
#include <accel/core/half.hpp>

#include <doctest/doctest.h>

#include <cmath>
#include <cstdint>

namespace test::halves {

using accel::bfloat16;
using accel::half;
using accel::detail::bit_cast;
using accel::detail::is_finite;

/// Through a volatile, so that the conversion happens at run time, under the program's floating-point mode.
float from_bits(std::uint32_t bits) {
  const volatile std::uint32_t hidden = bits;
  return bit_cast<float>(std::uint32_t{hidden});
}

template <class T>
std::uint32_t narrowed(std::uint32_t wide) {
  return T(from_bits(wide)).bits;
}

template <class T>
std::uint32_t widened(std::uint32_t narrow) {
  return bit_cast<std::uint32_t>(static_cast<float>(bit_cast<T>(static_cast<std::uint16_t>(narrow))));
}

template <class T>
inline constexpr std::uint32_t infinity = std::is_same_v<T, half> ? 0x7C00U : 0x7F80U;

/// What IEEE 754 says a positive binary16 pattern is worth. Infinity's comes out as 65536, where rounding puts it.
float defined_value(std::uint32_t bits) {
  const auto exponent = static_cast<int>(bits >> 10U);
  const auto fraction = static_cast<float>(bits & 0x3FFU);
  return exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
}

/// The bits of the float half-way from the positive pattern `low` to the next.
template <class T>
std::uint32_t midpoint(std::uint32_t low) {
  if constexpr (std::is_same_v<T, half>) {
    return bit_cast<std::uint32_t>((defined_value(low) + defined_value(low + 1)) / 2);
  } else {
    return low << 16U | 0x8000U;
  }
}

TEST_CASE("every finite half widens to the value that IEEE 754 gives it") {
  for (std::uint32_t bits = 0; bits < infinity<half>; ++bits) {
    const auto expected = bit_cast<std::uint32_t>(defined_value(bits));
    if (widened<half>(bits) != expected || widened<half>(bits | 0x8000U) != (expected | 0x80000000U)) FAIL(bits);
  }
  CHECK(widened<half>(0x7BFF) == bit_cast<std::uint32_t>(65504.0F));
  CHECK(widened<half>(0x0001) == bit_cast<std::uint32_t>(0x1p-24F));
}

TEST_CASE("a bfloat16 is the upper half of a float") {
  CHECK(narrowed<bfloat16>(0x40490FDB) == 0x4049);
  for (std::uint32_t bits = 0; bits <= 0xFFFF; ++bits) {
    if (widened<bfloat16>(bits) != bits << 16U) FAIL(bits);
  }
}

TEST_CASE_TEMPLATE("a float rounds to the nearest 16-bit value, and a tie to the even one", T, half, bfloat16) {
  for (const std::uint32_t sign : {0U, 0x8000U}) {
    for (std::uint32_t magnitude = 0; magnitude < infinity<T>; ++magnitude) {
      const std::uint32_t low = sign | magnitude;
      const std::uint32_t tie = sign << 16U | midpoint<T>(magnitude);
      if (narrowed<T>(widened<T>(low)) != low || narrowed<T>(tie - 1) != low || narrowed<T>(tie + 1) != low + 1 ||
          narrowed<T>(tie) != low + low % 2) {
        FAIL(low);
      }
    }
  }
  CHECK(narrowed<T>(0x00000001) == 0);
  CHECK(narrowed<T>(0x80000001) == 0x8000);
}

TEST_CASE_TEMPLATE("overflow gives infinity, which stays infinity", T, half, bfloat16) {
  CHECK(narrowed<T>(0x7F7FFFFF) == infinity<T>);
  CHECK(narrowed<T>(0x7F800000) == infinity<T>);
  CHECK(narrowed<T>(0xFF800000) == (infinity<T> | 0x8000U));
  CHECK(widened<T>(infinity<T>) == 0x7F800000);
  CHECK(widened<T>(infinity<T> | 0x8000U) == 0xFF800000);
}

TEST_CASE_TEMPLATE("a NaN stays a NaN, wherever its payload is", T, half, bfloat16) {
  for (const std::uint32_t nan : {0x7F800001U, 0x7F801000U, 0x7FC00000U, 0x7FFFFFFFU, 0xFF800001U, 0xFFFFFFFFU}) {
    CAPTURE(nan);
    CHECK((narrowed<T>(nan) & 0x7FFFU) > infinity<T>);
  }
  for (std::uint32_t bits = infinity<T> + 1; bits <= 0x7FFF; ++bits) {
    if ((widened<T>(bits) & 0x7FFFFFFFU) <= 0x7F800000U) FAIL(bits);
  }
}

TEST_CASE("is_finite refuses infinity and NaN") {
  for (const std::uint32_t bits : {0U, 1U, 0x7F7FFFFFU, 0xFF7FFFFFU}) CHECK(is_finite(from_bits(bits)));
  for (const std::uint32_t bits : {0x7F800000U, 0xFF800000U, 0x7FC00000U, 0xFFFFFFFFU}) {
    CHECK_FALSE(is_finite(from_bits(bits)));
    CHECK_FALSE(is_finite(static_cast<double>(from_bits(bits))));
  }
  CHECK(is_finite(1e308));
}

}  // namespace test::halves
