/// @file
/// The unit of work of the training kernels: a run of up to 8,192 elements of one gradient.
#pragma once

#include <accel/core/view.hpp>

#include <cstddef>
#include <cstdint>

namespace accel::detail {

inline constexpr std::size_t segment_size = 8192;

struct Segment {
  void* gradient;
  std::size_t offset;    ///< In its tensor.
  std::size_t wire;      ///< In its bucket's wire buffer.
  std::size_t state;     ///< In its owner's arrays of optimizer state.
  std::uint32_t tensor;  ///< The index of its gradient, in backward order.
  std::uint32_t size;    ///< 0 while its tensor is frozen, so that every kernel passes it over.
};

struct Segments {
  const Segment* table;
  DataType gradient_type;

  [[nodiscard]] ACCEL_HOST_DEVICE AnyPointer gradient(std::size_t s) const {
    return {table[s].gradient, gradient_type};
  }
};

}  // namespace accel::detail
