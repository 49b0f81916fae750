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
  const auto bits_at = [&](std::size_t at) {
    Bits bits = 0;
    std::memcpy(&bits, bytes.data() + at, sizeof bits);
    return bits;
  };
  // A loop of fixed length with no branch is vectorised.
  for (constexpr std::size_t block = 1024; bytes.size() >= block; bytes.remove_prefix(block)) {
    Bits found = 0;
    for (std::size_t at = 0; at < block; at += sizeof(Bits))
      found |= static_cast<Bits>((bits_at(at) & infinity) == infinity);
    if (found != 0) break;
  }
  for (std::size_t at = 0; at < bytes.size(); at += sizeof(Bits)) {
    const Bits bits = bits_at(at);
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

/// Whether a conversion turned a finite value into plus infinity. A mask's value may turn into minus infinity.
inline bool overflowed(std::string_view before, DataType from, std::string_view after, DataType to) noexcept {
  if (from == to) return false;
  const auto kind = [](std::string_view bytes, DataType type, std::size_t i) {
    return non_finite_in({bytes.data() + i * size_of(type), size_of(type)}, type);
  };
  for (std::size_t i = 0; i < after.size() / size_of(to); ++i) {
    if (kind(after, to, i) == has_infinity && kind(before, from, i) == 0) return true;
  }
  return false;
}

}  // namespace accel::detail
