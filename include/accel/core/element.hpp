/// @file
/// The element types that collectives and gradients may have, at compile time and at run time.
#pragma once

#include <accel/core/half.hpp>

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace accel {

/// Names the type of a tensor's elements at run time.
enum class DataType : std::uint8_t {
  f32,   ///< `float`.
  f64,   ///< `double`.
  f16,   ///< IEEE half precision: accel::half.
  bf16,  ///< accel::bfloat16.
  i32,   ///< `std::int32_t`.
  i64,   ///< `std::int64_t`.
  u8     ///< `std::uint8_t`.
};

/// Tells accel which DataType a C++ type is. Specialise it, with ElementOf as the base, to use another library's type
/// that has the same bits as one of accel's:
///
/// `template <> struct accel::ElementTraits<c10::Half> : accel::ElementOf<accel::DataType::f16> {};`
template <class T>
struct ElementTraits {};

/// The base for a specialisation of ElementTraits.
template <DataType Type>
struct ElementOf {
  static constexpr DataType type = Type;  ///< The DataType whose bits the C++ type has.
};

// clang-format off
template <> struct ElementTraits<float> : ElementOf<DataType::f32> {};
template <> struct ElementTraits<double> : ElementOf<DataType::f64> {};
template <> struct ElementTraits<half> : ElementOf<DataType::f16> {};
template <> struct ElementTraits<bfloat16> : ElementOf<DataType::bf16> {};
template <> struct ElementTraits<std::int32_t> : ElementOf<DataType::i32> {};
template <> struct ElementTraits<long> : ElementOf<DataType::i64> {};
template <> struct ElementTraits<long long> : ElementOf<DataType::i64> {};
template <> struct ElementTraits<std::uint8_t> : ElementOf<DataType::u8> {};
// clang-format on

/// The size of one element, in bytes.
ACCEL_HOST_DEVICE constexpr std::size_t size_of(DataType type) noexcept {
  switch (type) {
    case DataType::f64:
    case DataType::i64: return 8;
    case DataType::f32:
    case DataType::i32: return 4;
    case DataType::f16:
    case DataType::bf16: return 2;
    default: return 1;
  }
}

/// The type's name, such as "bf16".
constexpr std::string_view name_of(DataType type) noexcept {
  constexpr std::array<std::string_view, 7> names{"f32", "f64", "f16", "bf16", "i32", "i64", "u8"};
  return names[static_cast<std::size_t>(type)];
}

/// A type that collectives can reduce: one of those that DataType lists, CUDA's `__half` or `__nv_bfloat16`, or any
/// other that has ElementTraits.
template <class T>
concept Element = std::is_trivially_copyable_v<T> && size_of(ElementTraits<std::remove_cv_t<T>>::type) == sizeof(T);

/// The DataType of the C++ type `T`.
template <Element T>
inline constexpr DataType data_type = ElementTraits<std::remove_cv_t<T>>::type;

namespace detail {

constexpr bool is_integer(DataType type) noexcept { return type >= DataType::i32; }
constexpr bool is_16_bit(DataType type) noexcept { return size_of(type) == 2; }

/// The types that weights and gradients may have.
constexpr bool is_trainable(DataType type) noexcept { return type == DataType::f32 || is_16_bit(type); }

}  // namespace detail
}  // namespace accel
