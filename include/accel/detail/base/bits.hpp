/// @file
/// Bit-level helpers for host and device. They hold under -Ofast, where std::isfinite accepts NaN.
#pragma once

#include <accel/core/host_device.hpp>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace accel::detail {

inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20U;

/// std::bit_cast, which device code cannot call.
template <class To, class From>
  requires(sizeof(To) == sizeof(From))
ACCEL_HOST_DEVICE inline To bit_cast(const From& from) noexcept {
  To to;
  ::memcpy(&to, &from, sizeof to);
  return to;
}

/// The bits of `value`, hidden from an optimiser that assumes every number is finite.
template <class Bits, class Float>
ACCEL_HOST_DEVICE inline Bits opaque_bits(Float value) noexcept {
  const volatile Bits bits = bit_cast<Bits>(value);
  return bits;
}

ACCEL_HOST_DEVICE inline bool is_finite(float value) noexcept {
  return (opaque_bits<std::uint32_t>(value) >> 23U & 0xFFU) != 0xFFU;
}

ACCEL_HOST_DEVICE inline bool is_finite(double value) noexcept {
  return (opaque_bits<std::uint64_t>(value) >> 52U & 0x7FFU) != 0x7FFU;
}

inline constexpr std::uint64_t golden_ratio = 0x9E3779B97F4A7C15U;

/// The SplitMix64 finaliser: a bijection in which every input bit affects every output bit.
ACCEL_HOST_DEVICE constexpr std::uint64_t mix(std::uint64_t x) noexcept {
  x = (x ^ x >> 30U) * 0xBF58476D1CE4E5B9U;
  x = (x ^ x >> 27U) * 0x94D049BB133111EBU;
  return x ^ x >> 31U;
}

/// Extends the hash `state` by `word`. Order matters.
ACCEL_HOST_DEVICE constexpr std::uint64_t mix(std::uint64_t state, std::uint64_t word) noexcept {
  return mix(mix(state + golden_ratio) + word);
}

/// FNV-1a, for short texts.
constexpr std::uint64_t hash(std::string_view text) noexcept {
  std::uint64_t state = 0xCBF29CE484222325U;
  for (const char letter : text) state = (state ^ static_cast<unsigned char>(letter)) * 0x100000001B3U;
  return state;
}

ACCEL_HOST_DEVICE constexpr std::size_t divide_up(std::size_t count, std::size_t unit) noexcept {
  return count / unit + (count % unit != 0 ? 1 : 0);
}

ACCEL_HOST_DEVICE constexpr std::size_t round_up(std::size_t count, std::size_t unit) noexcept {
  return divide_up(count, unit) * unit;
}

/// Where part `part` begins when `count` items are cut into `parts` runs, the longer ones first.
constexpr std::size_t part_begin(std::size_t count, std::size_t parts, std::size_t part) noexcept {
  return count / parts * part + (part < count % parts ? part : count % parts);
}

}  // namespace accel::detail
