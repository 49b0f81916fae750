/// @file
/// Reduces several arrays into one. Sources are combined in the order given, and 16-bit types in float with one
/// rounding at the end, so whoever does the work gets the same bits. Pointers may have any alignment.
#pragma once

#include <accel/detail/control/call.hpp>
#include <accel/detail/device/cpu/avx2.hpp>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>

// nvcc warns of GCC's pragmas.
#ifdef __NVCC__
#define ACCEL_UNROLL_4
#else
#define ACCEL_UNROLL_4 _Pragma("GCC unroll 4")
#endif

namespace accel::detail {

/// Bytes that replace a source as it is read, while this core holds its cache lines.
struct Refill {
  std::byte* to = nullptr;
  const std::byte* from = nullptr;  ///< Null for none.
};

/// A collective of this many bytes finds little of its data in the cache.
inline constexpr std::size_t uncached_bytes = std::size_t{8} << 20U;

/// `out` and `copy`, which may be null, may each be one of the sources.
struct Combination {
  std::span<const std::byte* const> sources;
  std::byte* out;
  std::byte* copy;
  std::size_t count;
  Refill refill = {};
  float divisor = static_cast<float>(sources.size());  ///< Of a mean.
  bool from_memory = false;  ///< The refill, or else the first two sources, are too large to be in the cache.
};

/// For numbers and vectors of them. A NaN on any rank wins a min or max, as it does a sum.
template <ReduceOp Op, class T>
[[gnu::always_inline]] inline void fold(T& a, const T& b) noexcept {
  if constexpr (Op == ReduceOp::min) {
    a = ((b < a) | (b != b)) ? b : a;  // NOLINT(misc-redundant-expression)
  } else if constexpr (Op == ReduceOp::max) {
    a = ((b > a) | (b != b)) ? b : a;  // NOLINT(misc-redundant-expression)
  } else if constexpr (Op == ReduceOp::product) {
    a = static_cast<T>(a * b);
  } else {
    a = static_cast<T>(a + b);
  }
}

template <ReduceOp Op, class T>
void combine_portable(const Combination& job, std::size_t first) noexcept {
  using Sum = std::conditional_t<sizeof(T) == 2, float, T>;
  const auto load = [](const std::byte* source, std::size_t i) {
    T value;
    std::memcpy(&value, source + i * sizeof(T), sizeof(T));
    return static_cast<Sum>(value);
  };
  for (std::size_t i = first; i < job.count; ++i) {
    Sum sum = load(job.sources[0], i);
    for (const std::byte* source : job.sources.subspan(1)) fold<Op>(sum, load(source, i));
    if constexpr (Op == ReduceOp::mean) sum /= static_cast<Sum>(job.divisor);
    const T result(sum);
    std::memcpy(job.out + i * sizeof(T), &result, sizeof(T));
    if (job.copy != nullptr) std::memcpy(job.copy + i * sizeof(T), &result, sizeof(T));
  }
  if (job.refill.from == nullptr) return;
  std::memcpy(job.refill.to + first * sizeof(T), job.refill.from + first * sizeof(T), (job.count - first) * sizeof(T));
}

#ifdef __x86_64__

/// 32 bytes of elements. 16-bit ones become two vectors of floats.
template <class T>
struct Block {
  using Sum = std::conditional_t<sizeof(T) == 2, float, T>;
  // NOLINTNEXTLINE(modernize-use-using): g++ drops the attribute from a dependent alias.
  typedef Sum Vector __attribute__((vector_size(32)));

  Vector first;
  Vector second;

  /// bf16 is split into even and odd elements, which needs no shuffle.
  ACCEL_AVX2 void load(const std::byte* from) noexcept {
    if constexpr (std::is_same_v<T, bfloat16>) {
      Avx2Words pairs;
      load_vector(pairs, from);
      first = reinterpret_cast<Vector>(pairs << 16U);
      second = reinterpret_cast<Vector>(pairs & 0xFFFF0000U);
    } else if constexpr (std::is_same_v<T, half>) {
      first = Avx2Lanes{}.load({const_cast<std::byte*>(from), DataType::f16}, 0).lanes;
      second = Avx2Lanes{}.load({const_cast<std::byte*>(from), DataType::f16}, lane_count).lanes;
    } else {
      load_vector(first, from);
    }
  }

  template <ReduceOp Op>
  ACCEL_AVX2 void fold_in(const std::byte* from) noexcept {
    Block next;
    next.load(from);
    fold<Op>(first, next.first);
    if constexpr (sizeof(T) == 2) fold<Op>(second, next.second);
  }

  ACCEL_AVX2 void divide(float by) noexcept {
    first /= static_cast<Sum>(by);
    if constexpr (sizeof(T) == 2) second /= static_cast<Sum>(by);
  }

  /// Arithmetic on bf16 gives only quiet NaNs with no low bits, which rounding leaves alone. A min or max needs no
  /// rounding, but can pass a signalling NaN on.
  template <ReduceOp Op>
  ACCEL_AVX2 static void narrow(Avx2Words& bits) noexcept {
    if constexpr (Op == ReduceOp::min || Op == ReduceOp::max) {
      bits |= reinterpret_cast<Avx2Words>((bits & 0x7FFFFFFFU) > 0x7F800000U) & 0x400000U;
    } else {
      bits += 0x7FFFU + (bits >> 16U & 1U);
    }
  }

  template <ReduceOp Op>
  ACCEL_AVX2 void store(std::byte* to) const noexcept {
    if constexpr (std::is_same_v<T, bfloat16>) {
      auto even = reinterpret_cast<Avx2Words>(first);
      auto odd = reinterpret_cast<Avx2Words>(second);
      narrow<Op>(even);
      narrow<Op>(odd);
      store_vector<Avx2Words>(to, even >> 16U | (odd & 0xFFFF0000U));
    } else if constexpr (std::is_same_v<T, half>) {
      Avx2Lanes{}.store({to, DataType::f16}, 0, Avx2Float(first));
      Avx2Lanes{}.store({to, DataType::f16}, lane_count, Avx2Float(second));
    } else {
      store_vector(to, first);
    }
  }
};

template <std::size_t Blocks>
ACCEL_AVX2 void copy_blocks(std::byte* to, const std::byte* from) noexcept {
  ACCEL_UNROLL_4
  for (std::size_t at = 0; at < 32 * Blocks; at += 32) {
    Avx2Words block;
    load_vector(block, from + at);
    store_vector(to + at, block);
  }
}

/// Two cache lines, far enough ahead to cover the memory's latency. A prefetch may name any address.
inline void prefetch_from_memory(const std::byte* at) noexcept {
  __asm__("prefetcht0 4096(%0)\n\tprefetcht0 4160(%0)" : : "r"(at));
}

/// Lines that are read and then written come from another core in one transfer, and not in two.
inline void prefetch_for_writing(const std::byte* at) noexcept {
  __asm__("prefetchw 1024(%0)\n\tprefetchw 1088(%0)" : : "r"(at));
}

/// Returns how many elements it did. Gradients go several blocks to a turn of the loop, whose branches would otherwise
/// take as long as the cache does. The rest go one at a time, which is quicker to compile.
template <ReduceOp Op, class T>
ACCEL_AVX2 __attribute__((flatten)) std::size_t combine_avx2(const Combination& shared) noexcept {
  constexpr bool gradients = Op <= ReduceOp::mean && !std::is_integral_v<T> && sizeof(T) <= 4;
  constexpr std::size_t blocks = gradients ? 4 : 1;
  const Combination job = shared;
  const std::byte* const first = job.sources[0];
  const std::byte* const second = job.sources[1];
  const std::size_t bytes = job.count * sizeof(T) / (32 * blocks) * (32 * blocks);
  for (std::size_t at = 0; at < bytes; at += 32 * blocks) {
    if (gradients && job.refill.from != nullptr) {
      job.from_memory ? prefetch_from_memory(job.refill.from + at) : prefetch_for_writing(job.refill.to + at);
    } else if (gradients && job.from_memory) {
      prefetch_from_memory(first + at);
      prefetch_from_memory(second + at);
    }
    Block<T> block[blocks];
    ACCEL_UNROLL_4
    for (std::size_t b = 0; b < blocks; ++b) {
      block[b].load(first + at + 32 * b);
      block[b].template fold_in<Op>(second + at + 32 * b);
    }
    for (const std::byte* source : job.sources.subspan(2)) {
      ACCEL_UNROLL_4
      for (std::size_t b = 0; b < blocks; ++b) block[b].template fold_in<Op>(source + at + 32 * b);
    }
    ACCEL_UNROLL_4
    for (std::size_t b = 0; b < blocks; ++b) {
      if constexpr (Op == ReduceOp::mean) block[b].divide(job.divisor);
      block[b].template store<Op>(job.out + at + 32 * b);
    }
    if (job.copy != nullptr) {
      ACCEL_UNROLL_4
      for (std::size_t b = 0; b < blocks; ++b) block[b].template store<Op>(job.copy + at + 32 * b);
    }
    if (job.refill.from != nullptr) copy_blocks<blocks>(job.refill.to + at, job.refill.from + at);
  }
  return bytes / sizeof(T);
}

#endif

template <ReduceOp Op, class T>
void combine_as([[maybe_unused]] Simd simd, const Combination& job) noexcept {
  std::size_t done = 0;
#ifdef __x86_64__
  if (simd == Simd::avx2 && job.count * sizeof(T) >= 32) done = combine_avx2<Op, T>(job);
#endif
  combine_portable<Op, T>(job, done);
}

/// Integers add and multiply as `Wrapping`, whose overflow is defined.
template <class T, class Wrapping = T>
void combine_type(Simd simd, ReduceOp op, const Combination& job) noexcept {
  if constexpr (!std::is_integral_v<T>) {
    if (op == ReduceOp::mean) return combine_as<ReduceOp::mean, T>(simd, job);
  }
  switch (op) {
    case ReduceOp::min: return combine_as<ReduceOp::min, T>(simd, job);
    case ReduceOp::max: return combine_as<ReduceOp::max, T>(simd, job);
    case ReduceOp::product: return combine_as<ReduceOp::product, Wrapping>(simd, job);
    default: return combine_as<ReduceOp::sum, Wrapping>(simd, job);
  }
}

/// Needs two sources or more.
inline void combine(Simd simd, DataType type, ReduceOp op, const Combination& job) noexcept {
  switch (type) {
    case DataType::f32: return combine_type<float>(simd, op, job);
    case DataType::f64: return combine_type<double>(simd, op, job);
    case DataType::f16: return combine_type<half>(simd, op, job);
    case DataType::bf16: return combine_type<bfloat16>(simd, op, job);
    case DataType::i32: return combine_type<std::int32_t, std::uint32_t>(simd, op, job);
    case DataType::i64: return combine_type<std::int64_t, std::uint64_t>(simd, op, job);
    case DataType::u8: return combine_type<std::uint8_t>(simd, op, job);
  }
}

}  // namespace accel::detail

#undef ACCEL_UNROLL_4
