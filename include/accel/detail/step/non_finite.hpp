/// @file
/// Which kinds of values that are not finite a tensor's bytes hold.
#pragma once

#include <accel/core/element.hpp>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace accel::detail {

enum NonFinite : unsigned { has_nan = 1, has_infinity = 2, has_minus_infinity = 4 };

/// It reads bits, so it holds under -Ofast.
template <class Bits>
unsigned non_finite_among(std::string_view bytes, Bits infinity) noexcept {
  const auto minus_infinity = static_cast<Bits>(infinity | Bits{1} << (8 * sizeof(Bits) - 1));
  unsigned kinds = 0;
  for (std::size_t at = 0; at < bytes.size(); at += sizeof(Bits)) {
    Bits bits = 0;
    std::memcpy(&bits, bytes.data() + at, sizeof bits);
    if ((bits & infinity) != infinity) continue;
    kinds |= bits == infinity ? has_infinity : bits == minus_infinity ? has_minus_infinity : has_nan;
  }
  return kinds;
}

inline unsigned non_finite_in(std::string_view bytes, DataType type) noexcept {
  switch (type) {
    case DataType::f64: return non_finite_among<std::uint64_t>(bytes, 0x7FF0000000000000U);
    case DataType::f32: return non_finite_among<std::uint32_t>(bytes, 0x7F800000U);
    default: return non_finite_among<std::uint16_t>(bytes, type == DataType::f16 ? 0x7C00U : 0x7F80U);
  }
}

}  // namespace accel::detail
