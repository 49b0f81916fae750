/// @file
/// Reduces several arrays into one. Sources are combined in the order given, and 16-bit types in float with one
/// rounding at the end, so whoever does the work gets the same bits. Pointers may have any alignment.
#pragma once

#include <accel/core/call.hpp>
#include <accel/device/cpu/avx2.hpp>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>

namespace accel::detail {

/// `out` and `copy`, which may be null, may each be one of the sources.
struct Combination {
  std::span<const std::byte* const> sources;
  std::byte* out;
  std::byte* copy;
  std::size_t count;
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
    if constexpr (Op == ReduceOp::mean) sum /= static_cast<Sum>(job.sources.size());
    const T result(sum);
    std::memcpy(job.out + i * sizeof(T), &result, sizeof(T));
    if (job.copy != nullptr) std::memcpy(job.copy + i * sizeof(T), &result, sizeof(T));
  }
}

#ifdef __x86_64__

/// 32 bytes of sums, and the elements that they come from.
template <class T>
struct Block {
  using Sum = std::conditional_t<sizeof(T) == 2, float, T>;
  // NOLINTNEXTLINE(modernize-use-using): g++ drops the attribute from a dependent alias.
  typedef Sum Vector __attribute__((vector_size(32)));
  static constexpr std::size_t count = 32 / sizeof(Sum);

  ACCEL_AVX2 static void load(Vector& value, const std::byte* from) noexcept {
    if constexpr (sizeof(T) == 2) {
      value = Avx2Lanes{}.load({const_cast<std::byte*>(from), data_type<T>}, 0).lanes;
    } else {
      std::memcpy(&value, from, sizeof value);
    }
  }

  ACCEL_AVX2 static void store(std::byte* to, const Vector& value) noexcept {
    if constexpr (sizeof(T) == 2) {
      Avx2Lanes{}.store({to, data_type<T>}, 0, Avx2Float(value));
    } else {
      std::memcpy(to, &value, sizeof value);
    }
  }
};

/// Returns how many elements it did. The first two sources stay in registers, as two ranks are the commonest case.
template <ReduceOp Op, class T>
ACCEL_AVX2 __attribute__((flatten)) std::size_t combine_avx2(const Combination& shared) noexcept {
  using B = Block<T>;
  const Combination job = shared;
  const std::byte* const first = job.sources[0];
  const std::byte* const second = job.sources[1];
  const std::size_t whole = job.count - job.count % B::count;
  for (std::size_t at = 0; at < whole * sizeof(T); at += B::count * sizeof(T)) {
    typename B::Vector sum;
    typename B::Vector next;
    B::load(sum, first + at);
    B::load(next, second + at);
    fold<Op>(sum, next);
    for (std::size_t source = 2; source < job.sources.size(); ++source) {
      B::load(next, job.sources[source] + at);
      fold<Op>(sum, next);
    }
    if constexpr (Op == ReduceOp::mean) sum /= static_cast<typename B::Sum>(job.sources.size());
    B::store(job.out + at, sum);
    if (job.copy != nullptr) B::store(job.copy + at, sum);
  }
  return whole;
}

#endif

template <ReduceOp Op, class T>
void combine_as([[maybe_unused]] Simd simd, const Combination& job) noexcept {
  std::size_t done = 0;
#ifdef __x86_64__
  if (simd == Simd::avx2) done = combine_avx2<Op, T>(job);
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
