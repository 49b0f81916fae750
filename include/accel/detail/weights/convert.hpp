/// @file
/// Converts between the float types of files and of memory, by way of float and rounding to nearest even, as PyTorch
/// does.
#pragma once

#include <accel/detail/checkpoint/safetensors_header.hpp>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace accel::detail {

/// 4 bits of exponent and 3 of fraction. It has no infinity, and one NaN of each sign.
struct Float8E4M3 {
  std::uint8_t bits;

  operator float() const noexcept {
    const unsigned sign = (bits & 0x80U) << 8U;
    const unsigned magnitude = bits & 0x7FU;
    if (magnitude == 0x7FU) return bit_cast<float>(0x7FC00000U | sign << 16U);
    const float value = static_cast<float>(bit_cast<half>(static_cast<std::uint16_t>(magnitude << 7U))) * 256;
    return bit_cast<float>(bit_cast<std::uint32_t>(value) | sign << 16U);
  }
};

/// The upper half of a half.
struct Float8E5M2 {
  std::uint8_t bits;

  operator float() const noexcept { return bit_cast<half>(static_cast<std::uint16_t>(bits << 8U)); }
};

inline bool is_float8(const StoredType& type) noexcept { return type.name == "F8_E4M3" || type.name == "F8_E5M2"; }

/// Floats convert to one another. An integer needs its own type, which for BOOL is u8.
inline bool can_convert(const StoredTensor& tensor, const TensorHeader& to) noexcept {
  if (!to.file_type.empty()) return tensor.type->name == to.file_type;
  const auto own = tensor.own_type();
  if (is_integer(to.type)) return own == to.type || (to.type == DataType::u8 && tensor.type->name == "BOOL");
  return own ? !is_integer(*own) : is_float8(*tensor.type);
}

/// A template, so that only a program that converts has to compile it.
template <class = void>
class Converter {
 public:
  /// Returns `bytes` as `to`: themselves, or a copy that is good until the next call.
  std::string& convert(std::string& bytes, const StoredType& from, DataType to) {
    if (is_integer(to) || from.name == stored_types[static_cast<std::size_t>(to)].name) return bytes;
    if (from.name == "F32") return convert_from<float>(bytes, to);
    if (from.name == "F64") return convert_from<double>(bytes, to);
    if (from.name == "F16") return convert_from<half>(bytes, to);
    if (from.name == "BF16") return convert_from<bfloat16>(bytes, to);
    return from.name == "F8_E4M3" ? convert_from<Float8E4M3>(bytes, to) : convert_from<Float8E5M2>(bytes, to);
  }

 private:
  template <class From>
  std::string& convert_from(std::string_view bytes, DataType to) {
    switch (to) {
      case DataType::f64: return convert_all<From, double>(bytes);
      case DataType::f16: return convert_all<From, half>(bytes);
      case DataType::bf16: return convert_all<From, bfloat16>(bytes);
      default: return convert_all<From, float>(bytes);
    }
  }

  template <class From, class To>
  std::string& convert_all(std::string_view bytes) {
    const std::size_t count = bytes.size() / sizeof(From);
    result_.resize(count * sizeof(To));
    char* const out = result_.data();
    for (std::size_t i = 0; i < count; ++i) {
      From value;
      std::memcpy(&value, bytes.data() + i * sizeof value, sizeof value);
      const auto converted = static_cast<To>(static_cast<float>(value));
      std::memcpy(out + i * sizeof converted, &converted, sizeof converted);
    }
    return result_;
  }

  std::string result_;
};

/// Tensors are read, converted and sent in runs of this many elements.
inline constexpr std::size_t weights_chunk = std::size_t{1} << 18U;

}  // namespace accel::detail
