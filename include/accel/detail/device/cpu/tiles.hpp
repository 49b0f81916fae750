/// @file
/// Runs one tile of a kernel on the CPU, on the best lanes that the processor has.
#pragma once

#include <accel/detail/device/cpu/avx2.hpp>
#include <accel/detail/device/cpu/flush_to_zero.hpp>
#include <accel/detail/device/simd.hpp>

#include <cstddef>
#include <type_traits>

namespace accel::detail {

template <class Tile>
concept FlushesSubnormals = Tile::flushes_subnormals;

/// Returns the sum of the tile's results, if it has any.
template <class Lanes, class Tile>
double run_lanes(const Tile& shared) {
  const Tile tile = shared;  // A copy that stores cannot alias stays in registers.
  const std::size_t whole = tile.size - tile.size % lane_count;
  if constexpr (std::is_void_v<decltype(tile(Lanes{}, 0))>) {
    for (std::size_t i = 0; i < whole; i += lane_count) tile(Lanes{}, i);
    if (whole < tile.size) tile(Lanes{tile.size % lane_count}, whole);
    return 0;
  } else {
    // Two chains of additions, because one would be slower than the memory.
    typename Lanes::Float even(0.0F);
    typename Lanes::Float odd(0.0F);
    std::size_t i = 0;
    for (; i + 2 * lane_count <= whole; i += 2 * lane_count) {
      even = even + tile(Lanes{}, i);
      odd = odd + tile(Lanes{}, i + lane_count);
    }
    if (i < whole) even = even + tile(Lanes{}, i);
    if (whole < tile.size) odd = odd + tile(Lanes{tile.size % lane_count}, whole);
    return (even + odd).sum();
  }
}

#ifdef __x86_64__
template <class Tile>
ACCEL_AVX2 __attribute__((flatten)) double run_avx2(const Tile& tile) {
  return run_lanes<Avx2Lanes>(tile);
}
#endif

template <class Tile>
double run_tile([[maybe_unused]] Simd simd, const Tile& tile) {
  [[maybe_unused]] const std::conditional_t<FlushesSubnormals<Tile>, FlushToZero, std::false_type> mode{};
#ifdef __x86_64__
  if (simd == Simd::avx2) return run_avx2(tile);
#endif
  return run_lanes<PortableLanes>(tile);
}

}  // namespace accel::detail
