/// @file
/// Gradients as 64-bit integers with 32 fraction bits. Integer sums are exact, so they do not depend on their order or
/// on the rank count. Two words follow each segment. The first is set for a value that did not fit, and turns the
/// segment into infinities. The second is set if that value was not even finite, and turns it into NaNs.
#pragma once

#include <accel/detail/kernels/gradients.hpp>

#include <cstddef>
#include <cstdint>

namespace accel::detail {

/// Adds one pass's unscaled gradients to the sums, and clears them for the next pass.
struct EncodeFixed {
  Segments segments;
  std::uint64_t* sums;  ///< Two's complement. Unsigned, because a flagged segment may wrap.
  const float* unscale;

  struct Tile {
    std::size_t size;
    AnyPointer gradient;
    std::uint64_t* sums;
    double unscale;

    ACCEL_ANY_LANES void operator()(Lanes lanes, std::size_t i) const {
      // Doubles near this one are 2^-32 apart. Adding it rounds a value below 2^19 to fixed point, in the low bits,
      // and anything else changes the exponent. The product is exact, so it may be fused or not.
      constexpr double anchor = 0x1.8p20;
      constexpr std::uint64_t anchor_bits = 0x4138000000000000U;
      const auto values = static_cast<Float8>(lanes.load(gradient, i));
      std::uint64_t changed = 0;
      for (std::size_t lane = 0; lane < lane_count; ++lane) {
        const auto bits = bit_cast<std::uint64_t>(static_cast<double>(values.lane[lane]) * unscale + anchor);
        changed |= bits ^ anchor_bits;
        if (lane < lanes.count) sums[i + lane] += bits - anchor_bits;
      }
      if (changed >> 52U != 0) {
        bool finite = true;  // Not by `is_finite`, whose volatile would give a GPU kernel a stack frame.
        for (const float value : values.lane) finite &= (bit_cast<std::uint32_t>(value) >> 23U & 0xFFU) != 0xFFU;
        sums[finite ? size : size + 1] = 1;
      }
      lanes.store(gradient, i, 0.0F);
    }
  };

  ACCEL_HOST_DEVICE Tile operator()(std::size_t s) const {
    const Segment& segment = segments.table[s];
    return {segment.size, segments.gradient(s), sums + segment.wire, static_cast<double>(*unscale)};
  }
};

/// Turns the reduced sums back into scaled gradients.
struct DecodeFixed {
  Segments segments;
  const std::uint64_t* sums;
  const float* scale;

  struct Tile {
    std::size_t size;
    AnyPointer gradient;
    const std::uint64_t* sums;
    float factor;
    float flaw;

    ACCEL_ANY_LANES void operator()(Lanes lanes, std::size_t i) const {
      Float8 values(0.0F);
      for (std::size_t lane = 0; lane < lane_count; ++lane) {
        if (lane < lanes.count) values.lane[lane] = static_cast<float>(static_cast<std::int64_t>(sums[i + lane]));
      }
      lanes.store(gradient, i, values * factor + flaw);
    }
  };

  ACCEL_HOST_DEVICE Tile operator()(std::size_t s) const {
    const Segment& segment = segments.table[s];
    const std::uint64_t* flags = sums + segment.wire + segment.size;
    const volatile std::uint32_t bits = flags[1] != 0 ? 0x7FC00000U : flags[0] != 0 ? 0x7F800000U : 0;
    return {segment.size, segments.gradient(s), sums + segment.wire, *scale * 0x1p-32F,
            bit_cast<float>(std::uint32_t{bits})};
  }
};

}  // namespace accel::detail
