/// @file
/// How the ranks' values are combined.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace accel {

/// How a reduction combines the ranks' values, element by element.
enum class ReduceOp : std::uint8_t {
  sum,     ///< Their sum.
  mean,    ///< Their sum, divided by the number of ranks.
  min,     ///< The smallest.
  max,     ///< The largest.
  product  ///< Their product.
};

/// The operation's name, such as "sum".
constexpr std::string_view name_of(ReduceOp op) noexcept {
  constexpr std::array<std::string_view, 5> names{"sum", "mean", "min", "max", "product"};
  return names[static_cast<std::size_t>(op)];
}

}  // namespace accel
