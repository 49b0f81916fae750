/// @file
/// A kernel whose sum over a tensor is a hash of the tensor's bits.
#pragma once

#include <accel/core/view.hpp>
#include <accel/detail/base/bits.hpp>

#include <cstddef>
#include <cstdint>

namespace accel::detail {

struct HashElements {
  AnyPointer data;

  ACCEL_HOST_DEVICE double operator()(std::size_t i) const {
    const std::size_t width = size_of(data.type);
    const std::uint64_t bits = width == 4   ? read<std::uint32_t>(i)
                               : width == 2 ? read<std::uint16_t>(i)
                               : width == 8 ? read<std::uint64_t>(i)
                                            : read<std::uint8_t>(i);
    return static_cast<std::int32_t>(mix(bits + i * golden_ratio) >> 32U);
  }

  template <class Word>
  [[nodiscard]] ACCEL_HOST_DEVICE std::uint64_t read(std::size_t i) const {
    Word word;
    ::memcpy(&word, static_cast<const Word*>(data.address) + i, sizeof word);
    return word;
  }
};

}  // namespace accel::detail
