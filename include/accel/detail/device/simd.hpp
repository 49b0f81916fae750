/// @file
/// Eight floats at a time: the unit in which the training kernels are written once for every device.
///
/// A tile's `operator()(lanes, i)` handles elements [i, i + lanes.count). The device picks the type of `lanes`, which
/// gives `Float` and loads and stores it as f32, f16 or bf16 at any alignment. Missing lanes of a short tail read as
/// 0 and go through the same arithmetic as full ones, so a result never depends on where a tail falls.
#pragma once

#include <accel/core/view.hpp>

#include <cmath>
#include <cstddef>

/// Opens a kernel function that takes any `Lanes`. Only the CPU instantiates it with its own, which nvcc cannot know.
#ifdef __NVCC__
#define ACCEL_ANY_LANES                                   \
  _Pragma("nv_exec_check_disable") template <class Lanes> \
  ACCEL_HOST_DEVICE
#else
#define ACCEL_ANY_LANES  \
  template <class Lanes> \
  ACCEL_HOST_DEVICE
#endif

namespace accel::detail {

inline constexpr std::size_t lane_count = 8;

/// nvcc would otherwise fuse it with an addition, or not, depending on the user's flags.
ACCEL_HOST_DEVICE inline float product(float a, float b) noexcept {
#ifdef __CUDA_ARCH__
  return __fmul_rn(a, b);
#else
  return a * b;
#endif
}

struct Float8 {
  float lane[lane_count];

  Float8() = default;
  ACCEL_HOST_DEVICE Float8(float value) noexcept : lane{value, value, value, value, value, value, value, value} {}

  ACCEL_HOST_DEVICE friend Float8 operator+(Float8 a, const Float8& b) noexcept {
    for (std::size_t i = 0; i < lane_count; ++i) a.lane[i] += b.lane[i];
    return a;
  }
  ACCEL_HOST_DEVICE friend Float8 operator-(Float8 a, const Float8& b) noexcept {
    for (std::size_t i = 0; i < lane_count; ++i) a.lane[i] -= b.lane[i];
    return a;
  }
  ACCEL_HOST_DEVICE friend Float8 operator*(Float8 a, const Float8& b) noexcept {
    for (std::size_t i = 0; i < lane_count; ++i) a.lane[i] = product(a.lane[i], b.lane[i]);
    return a;
  }
  ACCEL_HOST_DEVICE friend Float8 operator/(Float8 a, const Float8& b) noexcept {
    for (std::size_t i = 0; i < lane_count; ++i) a.lane[i] /= b.lane[i];
    return a;
  }
  [[nodiscard]] ACCEL_HOST_DEVICE Float8 sqrt() const noexcept {
    Float8 root;
    for (std::size_t i = 0; i < lane_count; ++i) root.lane[i] = ::sqrtf(lane[i]);
    return root;
  }

  /// The lanes' sum, in a fixed order.
  [[nodiscard]] ACCEL_HOST_DEVICE double sum() const noexcept {
    double total = 0;
    for (const float value : lane) total += static_cast<double>(value);
    return total;
  }
};

/// Lanes for any processor, one element at a time.
struct PortableLanes {
  using Float = Float8;

  std::size_t count = lane_count;

  [[nodiscard]] ACCEL_HOST_DEVICE Float load(AnyPointer from, std::size_t first) const noexcept {
    if (from.type == DataType::f32) return load_as<float>(from.address, first);
    return from.type == DataType::f16 ? load_as<half>(from.address, first) : load_as<bfloat16>(from.address, first);
  }

  ACCEL_HOST_DEVICE void store(AnyPointer to, std::size_t first, const Float& value) const noexcept {
    if (to.type == DataType::f32) return store_as<float>(to.address, first, value);
    to.type == DataType::f16 ? store_as<half>(to.address, first, value) : store_as<bfloat16>(to.address, first, value);
  }

 private:
  template <class T>
  ACCEL_HOST_DEVICE Float load_as(const void* from, std::size_t first) const noexcept {
    Float value(0.0F);
    for (std::size_t i = 0; i < lane_count; ++i) {
      if (i < count) value.lane[i] = static_cast<float>(static_cast<const T*>(from)[first + i]);
    }
    return value;
  }

  template <class T>
  ACCEL_HOST_DEVICE void store_as(void* to, std::size_t first, const Float& value) const noexcept {
    for (std::size_t i = 0; i < lane_count; ++i) {
      if (i < count) static_cast<T*>(to)[first + i] = static_cast<T>(value.lane[i]);
    }
  }
};

}  // namespace accel::detail
