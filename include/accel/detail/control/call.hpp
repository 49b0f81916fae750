/// @file
/// One collective call as the user made it: what ranks must agree on, and what an error says about it.
#pragma once

#include <accel/core/element.hpp>
#include <accel/core/reduce_op.hpp>
#include <accel/detail/base/text.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <source_location>
#include <string>
#include <string_view>

namespace accel::detail {

using Where = std::source_location;

enum class Operation : std::uint8_t { set_up, barrier, all_reduce, reduce, reduce_scatter, broadcast, all_gather };

constexpr std::string_view name_of(Operation operation) noexcept {
  constexpr std::array<std::string_view, 7> names{"set-up",         "barrier",   "all_reduce", "reduce",
                                                  "reduce_scatter", "broadcast", "all_gather"};
  return names[static_cast<std::size_t>(operation)];
}

struct Call {
  Operation operation = Operation::set_up;
  DataType type = DataType::u8;
  ReduceOp op = ReduceOp::sum;
  bool staged = false;   ///< Host values on their way through device memory, which go in other pieces.
  bool patient = false;  ///< Has no deadline while the other ranks are alive.
  int root = 0;
  std::size_t count = 0;          ///< Of one rank's part for all_gather and reduce_scatter, else of the whole.
  const char* purpose = nullptr;  ///< A literal that names the part of accel which made the call.
  Where where = {};
  std::uint64_t sequence = 0;  ///< Counts this rank's calls, from 1.

  [[nodiscard]] bool reduces() const noexcept {
    return operation >= Operation::all_reduce && operation <= Operation::reduce_scatter;
  }
  [[nodiscard]] bool has_root() const noexcept {
    return operation == Operation::reduce || operation == Operation::broadcast;
  }

  /// Equal for calls that match.
  [[nodiscard]] std::uint64_t signature() const noexcept {
    const std::uint64_t kind = static_cast<std::uint64_t>(operation) | static_cast<std::uint64_t>(type) << 4U |
                               static_cast<std::uint64_t>(op) << 8U | static_cast<std::uint64_t>(staged) << 12U |
                               static_cast<std::uint64_t>(root) << 16U;
    return kind * golden_ratio + count;
  }

  /// "all_reduce #118 (6291456 x bf16, sum) for a gradient bucket at train.cpp:40".
  [[nodiscard]] std::string describe() const {
    if (sequence == 0) return "start-up";
    std::string text = cat(name_of(operation), " #", sequence);
    if (operation > Operation::barrier) {
      text += cat(" (", count, " x ", accel::name_of(type), reduces() ? cat(", ", accel::name_of(op)) : "",
                  has_root() ? cat(", root ", root) : "", staged ? ", in host memory)" : ")");
    }
    if (purpose != nullptr) text += cat(" for ", purpose);
    return where.line() == 0 ? text : cat(text, " at ", where);
  }
};

}  // namespace accel::detail
