/// @file
/// Lanes on AVX2 and F16C, chosen at run time. Every function here carries the target attribute, so the library needs
/// no -m flag. Vector extensions and a few instructions by name stand in for <immintrin.h>, which is slow to compile.
#pragma once

#include <accel/detail/device/simd.hpp>

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace accel::detail {

enum class Simd { portable, avx2 };

inline Simd best_simd() noexcept {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") != 0) return Simd::avx2;  // Every processor with AVX2 has F16C.
#endif
  return Simd::portable;
}

#ifdef __x86_64__

// Without FMA on purpose: the portable path then gives the same bits.
#define ACCEL_AVX2 __attribute__((target("avx2,f16c")))

using Avx2Words = std::uint32_t __attribute__((vector_size(32)));

template <class Vector>
struct __attribute__((packed, may_alias)) Unaligned {
  Vector value;
};

/// Whole vectors go through a pointer: g++ makes a memcpy two halves on the stack, and reading those back stalls.
template <class Vector>
ACCEL_AVX2 void load_vector(Vector& value, const void* from, std::size_t bytes = sizeof(Vector)) noexcept {
  if (bytes == sizeof value) {
    value = static_cast<const Unaligned<Vector>*>(from)->value;
  } else {
    Vector part{};
    std::memcpy(&part, from, bytes);
    value = part;
  }
}

template <class Vector>
ACCEL_AVX2 void store_vector(void* to, const Vector& value, std::size_t bytes = sizeof(Vector)) noexcept {
  if (bytes == sizeof value) {
    static_cast<Unaligned<Vector>*>(to)->value = value;
  } else {
    const Vector part = value;
    std::memcpy(to, &part, bytes);
  }
}

struct Avx2Float {
  using Vector = float __attribute__((vector_size(32), aligned(4)));

  Vector lanes;

  Avx2Float() = default;
  ACCEL_AVX2 Avx2Float(float x) noexcept : lanes{x, x, x, x, x, x, x, x} {}
  ACCEL_AVX2 explicit Avx2Float(const Vector& vector) noexcept : lanes(vector) {}
  ACCEL_AVX2 Avx2Float(const Float8& plain) noexcept { std::memcpy(&lanes, plain.lane, sizeof lanes); }
  // Not trivial, so that it is passed in memory: unoptimised callers without AVX expect it there.
  ACCEL_AVX2 Avx2Float(const Avx2Float& other) noexcept : lanes(other.lanes) {}
  Avx2Float& operator=(const Avx2Float&) = default;

  ACCEL_AVX2 Avx2Float operator+(const Avx2Float& b) const noexcept { return Avx2Float(lanes + b.lanes); }
  ACCEL_AVX2 Avx2Float operator-(const Avx2Float& b) const noexcept { return Avx2Float(lanes - b.lanes); }
  ACCEL_AVX2 Avx2Float operator*(const Avx2Float& b) const noexcept { return Avx2Float(lanes * b.lanes); }

  // By name, because -Ofast would put an approximate reciprocal in its place.
  ACCEL_AVX2 Avx2Float operator/(const Avx2Float& b) const noexcept {
    Vector quotient;
    __asm__("vdivps %2, %1, %0" : "=x"(quotient) : "x"(lanes), "x"(b.lanes));
    return Avx2Float(quotient);
  }

  [[nodiscard]] ACCEL_AVX2 Avx2Float sqrt() const noexcept {
    Vector root;
    __asm__("vsqrtps %1, %0" : "=x"(root) : "x"(lanes));
    return Avx2Float(root);
  }

  ACCEL_AVX2 explicit operator Float8() const noexcept {
    Float8 plain;
    std::memcpy(plain.lane, &lanes, sizeof lanes);
    return plain;
  }

  [[nodiscard]] ACCEL_AVX2 double sum() const noexcept { return static_cast<Float8>(*this).sum(); }
};

struct Avx2Lanes {
  using Float = Avx2Float;

  std::size_t count = lane_count;

  [[nodiscard]] ACCEL_AVX2 Float load(AnyPointer from, std::size_t first) const noexcept {
    Floats value;
    if (from.type == DataType::f32) {
      load_vector(value, static_cast<const std::byte*>(from.address) + first * 4, count * 4);
      return Float(value);
    }
    Shorts narrow;
    load_vector(narrow, static_cast<const std::byte*>(from.address) + first * 2, count * 2);
    if (from.type == DataType::f16) {  // NOLINT(bugprone-branch-clone): it does not read the instructions.
      __asm__("vcvtph2ps %1, %0" : "=x"(value) : "x"(narrow));
    } else {
      __asm__("vpmovzxwd %1, %0\n\tvpslld $16, %0, %0" : "=x"(value) : "x"(narrow));
    }
    return Float(value);
  }

  ACCEL_AVX2 void store(AnyPointer to, std::size_t first, const Float& value) const noexcept {
    const Floats wide = value.lanes;
    if (to.type == DataType::f32) {
      store_vector(static_cast<std::byte*>(to.address) + first * 4, wide, count * 4);
      return;
    }
    Shorts narrow;
    if (to.type == DataType::f16) {
      __asm__("vcvtps2ph $0, %1, %0" : "=x"(narrow) : "x"(wide));
    } else {
      const auto bits = reinterpret_cast<Avx2Words>(wide);
      const auto nan = reinterpret_cast<Ints>(bits & 0x7FFFFFFFU) > 0x7F800000;
      const Avx2Words rounded = (nan ? bits | 0x400000U : bits + 0x7FFFU + (bits >> 16U & 1U)) >> 16U;
      __asm__("vextracti128 $1, %1, %0\n\tvpackusdw %0, %x1, %0" : "=&x"(narrow) : "x"(rounded));
    }
    store_vector(static_cast<std::byte*>(to.address) + first * 2, narrow, count * 2);
  }

 private:
  using Floats = float __attribute__((vector_size(32)));
  using Shorts = std::uint16_t __attribute__((vector_size(16)));
  using Ints = std::int32_t __attribute__((vector_size(32)));
};

#endif

}  // namespace accel::detail
