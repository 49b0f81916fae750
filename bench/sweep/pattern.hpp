/// @file
/// Inputs whose reduction has one right answer in any order of summation and with partial sums in the element type, so
/// that a check can compare bits. They repeat with a prime period, so checking gigabytes is copying and comparing.
#pragma once

#include "../common/internals.hpp"
#include "engine.hpp"

#include <algorithm>
#include <cstdint>
#include <vector>

namespace bench {

class Pattern {
 public:
  static constexpr std::size_t period = 16381;

  Pattern(DataType type, ReduceOp op, int ranks, std::uint64_t seed)
      : type_(type), op_(op), ranks_(static_cast<std::uint64_t>(ranks)), seed_(seed) {}

  /// Up to one period of a rank's input of `count` elements, from element `first` on.
  [[nodiscard]] std::vector<std::byte> input(int rank, std::size_t count, std::size_t first = 0) const {
    return encode(count, [&](std::size_t i) { return value(static_cast<std::uint64_t>(rank), (first + i) % period); });
  }

  /// The same of the reduction.
  [[nodiscard]] std::vector<std::byte> reduction(std::size_t first, std::size_t count) const {
    return encode(count, [&](std::size_t i) { return reduced((first + i) % period); });
  }

  /// In units of the last place. NCCL multiplies by a rounded 1/N.
  [[nodiscard]] std::uint64_t tolerance() const noexcept { return op_ == ReduceOp::mean ? 2 : 0; }

 private:
  /// How many ranks give other than the identity, at each element.
  [[nodiscard]] std::uint64_t contributors() const noexcept {
    return std::min<std::uint64_t>(ranks_, op_ == ReduceOp::mean ? 2 : op_ == ReduceOp::product ? 5 : 32);
  }

  /// Every partial result is a whole number below 255, which all types hold exactly.
  [[nodiscard]] double value(std::uint64_t rank, std::size_t i) const noexcept {
    const std::uint64_t element = mix(seed_, i);
    const std::uint64_t random = mix(element, rank);
    const bool contributes = (element % ranks_ + rank) % ranks_ < contributors();
    switch (op_) {
      case ReduceOp::sum: return contributes ? static_cast<double>(1 + random % (254 / contributors())) : 0;
      case ReduceOp::mean: return contributes ? static_cast<double>(1U << random % 8) : 0;
      case ReduceOp::product: return contributes ? static_cast<double>(1 + random % 3) : 1;
      default: return static_cast<double>(1 + random % 254);
    }
  }

  [[nodiscard]] double reduced(std::size_t i) const noexcept {
    double result = value(0, i);
    for (std::uint64_t rank = 1; rank < ranks_; ++rank) {
      const double next = value(rank, i);
      switch (op_) {
        case ReduceOp::min: result = std::min(result, next); break;
        case ReduceOp::max: result = std::max(result, next); break;
        case ReduceOp::product: result *= next; break;
        default: result += next;
      }
    }
    return op_ == ReduceOp::mean ? result / static_cast<double>(ranks_) : result;
  }

  template <class Value>
  [[nodiscard]] std::vector<std::byte> encode(std::size_t count, const Value& value_at) const {
    const std::size_t width = size_of(type_);
    std::vector<std::byte> bytes(std::min(count, period) * width);
    for (std::size_t i = 0; i < std::min(count, period); ++i) {
      const double exact = value_at(i);
      with_type(type_, [&]<class T>(T) {
        const auto element = static_cast<T>(static_cast<std::conditional_t<sizeof(T) == 2, float, T>>(exact));
        std::memcpy(&bytes[i * width], &element, sizeof element);
      });
    }
    return bytes;
  }

  DataType type_;
  ReduceOp op_;
  std::uint64_t ranks_;
  std::uint64_t seed_;
};

/// As many whole periods as make a copy efficient, or fill `bytes`.
inline std::vector<std::byte> repeated(const std::vector<std::byte>& period, std::size_t bytes) {
  std::vector<std::byte> tile;
  while (tile.size() < std::min(bytes, std::size_t{1} << 20U)) tile.insert(tile.end(), period.begin(), period.end());
  return tile;
}

inline void fill(Engine& engine, std::byte* memory, std::size_t bytes, const std::vector<std::byte>& period) {
  const auto tile = repeated(period, bytes);
  for (std::size_t at = 0; at < bytes; at += tile.size()) {
    engine.upload(memory + at, tile.data(), std::min(tile.size(), bytes - at));
  }
}

/// How many elements of `width` bytes differ from the repeated `period` by more than `tolerance` in the last place.
inline std::size_t count_wrong(Engine& engine, const std::byte* memory, std::size_t bytes,
                               const std::vector<std::byte>& period, std::size_t width, std::uint64_t tolerance) {
  const auto expected = repeated(period, bytes);
  std::vector<std::byte> found(expected.size());
  std::size_t wrong = 0;
  for (std::size_t at = 0; at < bytes; at += expected.size()) {
    const std::size_t piece = std::min(expected.size(), bytes - at);
    engine.download(found.data(), memory + at, piece);
    if (std::memcmp(found.data(), expected.data(), piece) == 0) continue;
    for (std::size_t i = 0; i < piece; i += width) {
      std::uint64_t a = 0;
      std::uint64_t b = 0;
      std::memcpy(&a, &found[i], width);
      std::memcpy(&b, &expected[i], width);
      wrong += std::max(a, b) - std::min(a, b) > tolerance ? 1U : 0U;
    }
  }
  return wrong;
}

}  // namespace bench
