/// @file
/// The passes over gradients, as function objects for host and device. Each maps a segment's number to its tile.
#pragma once

#include <accel/detail/base/bits.hpp>
#include <accel/detail/device/simd.hpp>
#include <accel/detail/kernels/segment.hpp>

#include <cstddef>

namespace accel::detail {

struct CastTile {
  std::size_t size;
  AnyPointer from;
  AnyPointer to;
  float factor;

  ACCEL_ANY_LANES void operator()(Lanes lanes, std::size_t i) const {
    lanes.store(to, i, lanes.load(from, i) * factor);
  }
};

/// Copies a bucket to the wire buffer. Gradients that another rank will update are not needed again, and are cleared.
struct PackGradients {
  Segments segments;
  AnyPointer wire;
  std::size_t own_first;
  std::size_t own_count;

  struct Tile {
    std::size_t size;
    AnyPointer gradient;
    AnyPointer place;
    bool clear;

    ACCEL_ANY_LANES void operator()(Lanes lanes, std::size_t i) const {
      lanes.store(place, i, lanes.load(gradient, i));
      if (clear) lanes.store(gradient, i, 0.0F);
    }
  };

  ACCEL_HOST_DEVICE Tile operator()(std::size_t s) const {
    return {segments.table[s].size, segments.gradient(s), wire + segments.table[s].wire, s - own_first >= own_count};
  }
};

struct UnpackGradients {
  Segments segments;
  AnyPointer wire;
  float factor;

  ACCEL_HOST_DEVICE CastTile operator()(std::size_t s) const {
    return {segments.table[s].size, wire + segments.table[s].wire, segments.gradient(s), factor};
  }
};

/// Like UnpackGradients, but it adds to what is there.
struct AddGradients {
  Segments segments;
  AnyPointer wire;
  float factor;

  struct Tile {
    std::size_t size;
    AnyPointer from;
    AnyPointer to;
    float factor;

    ACCEL_ANY_LANES void operator()(Lanes lanes, std::size_t i) const {
      lanes.store(to, i, lanes.load(to, i) + lanes.load(from, i) * factor);
    }
  };

  ACCEL_HOST_DEVICE Tile operator()(std::size_t s) const {
    return {segments.table[s].size, wire + segments.table[s].wire, segments.gradient(s), factor};
  }
};

struct ScaleGradients {
  Segments segments;
  const float* factor;

  ACCEL_HOST_DEVICE CastTile operator()(std::size_t s) const {
    return {segments.table[s].size, segments.gradient(s), segments.gradient(s), *factor};
  }
};

struct ClearGradients {
  Segments segments;

  struct Tile {
    std::size_t size;
    AnyPointer gradient;

    ACCEL_ANY_LANES void operator()(Lanes lanes, std::size_t i) const { lanes.store(gradient, i, 0.0F); }
  };

  ACCEL_HOST_DEVICE Tile operator()(std::size_t s) const { return {segments.table[s].size, segments.gradient(s)}; }
};

/// Adds each segment of `from` to that of `to`, and clears it.
struct MoveGradients {
  Segments from;
  Segments to;

  struct Tile {
    std::size_t size;
    AnyPointer from;
    AnyPointer to;

    ACCEL_ANY_LANES void operator()(Lanes lanes, std::size_t i) const {
      lanes.store(to, i, lanes.load(to, i) + lanes.load(from, i));
      lanes.store(from, i, 0.0F);
    }
  };

  ACCEL_HOST_DEVICE Tile operator()(std::size_t s) const {
    return {from.table[s].size, from.gradient(s), to.gradient(s)};
  }
};

/// One pass gives norm and finiteness, because an infinity or a NaN survives the sum. The loss scale is taken out
/// first, so a square overflows only for a true gradient above 1e19.
struct SquareGradients {
  Segments segments;
  const float* unscale;  ///< Null for 1.

  struct Tile {
    static constexpr bool flushes_subnormals = true;

    std::size_t size;
    AnyPointer gradient;
    float factor;

    ACCEL_ANY_LANES typename Lanes::Float operator()(Lanes lanes, std::size_t i) const {
      const auto value = lanes.load(gradient, i) * factor;
      return value * value;
    }
  };

  ACCEL_HOST_DEVICE Tile operator()(std::size_t s) const {
    return {segments.table[s].size, segments.gradient(s), unscale == nullptr ? 1.0F : *unscale};
  }
};

/// Each segment's sum of squares.
struct SegmentSquares {
  const Segment* segments;
  const double* squares;
  std::size_t count;

  /// The first gradient in backward order, and so the nearest to the cause, that is not finite.
  [[nodiscard]] ACCEL_HOST_DEVICE double first_non_finite() const {
    std::size_t s = 0;
    while (s + 1 < count && is_finite(squares[s])) ++s;
    return segments[s].tensor;
  }
};

}  // namespace accel::detail
