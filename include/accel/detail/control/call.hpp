/// @file
/// One call as the program made it: what ranks must agree on, and what an error says about it.
#pragma once

#include <accel/core/element.hpp>
#include <accel/core/reduce_op.hpp>
#include <accel/detail/base/text.hpp>

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <source_location>
#include <string>
#include <string_view>

namespace accel::detail {

using Where = std::source_location;

/// Whose call it is. Calls of different owners never match, so two models' gradients are never added together.
struct Owner {
  enum class Kind : std::uint8_t { program, model, checkpoints };

  Kind kind = Kind::program;
  bool in_step = false;      ///< A model's step makes the call, at a point that the program does not choose.
  std::uint32_t number = 0;  ///< Among a group's owners of this kind, from 1.
};

/// The source line that a call is reported at, and its owner.
struct Caller {
  Where where = {};
  Owner owner = {};

  Caller() = default;
  Caller(const Where& line, Owner by = {}) noexcept : where(line), owner(by) {}
};

enum class Operation : std::uint8_t {
  set_up,
  barrier,
  all_reduce,
  reduce,
  reduce_scatter,
  broadcast,
  all_gather,
  scatter,
  all_to_all,
  send,
  receive,
};

constexpr std::string_view name_of(Operation operation) noexcept {
  constexpr std::array<std::string_view, 11> names{"set-up",         "barrier",   "all_reduce", "reduce",
                                                   "reduce_scatter", "broadcast", "all_gather", "scatter",
                                                   "all_to_all",     "send",      "receive"};
  return names[static_cast<std::size_t>(operation)];
}

/// Names calls that are numbered together: a group's collectives, or the messages from one of its ranks to another.
struct SequenceId {
  std::uint64_t group = 0;  ///< 0 for the whole job.
  std::int32_t from = -1;   ///< Ranks in the group, or -1 for its collectives.
  std::int32_t to = -1;

  [[nodiscard]] bool is_pair() const noexcept { return from >= 0; }
  auto operator<=>(const SequenceId&) const = default;
};

struct Call {
  Operation operation = Operation::set_up;
  DataType type = DataType::u8;
  ReduceOp op = ReduceOp::sum;
  bool staged = false;      ///< Host values that pass through device memory, and so are sent in other pieces.
  bool no_timeout = false;  ///< Has no deadline while the other ranks are alive.
  bool uneven = false;      ///< Its parts differ in size, and are checked as messages.
  Operation precedes = Operation::set_up;  ///< For a ballot: the call that needs it, under whose name it is reported.
  int root = 0;
  std::size_t count = 0;          ///< Of one rank's part where there are parts, else of the whole.
  const char* purpose = nullptr;  ///< A literal that names the part of accel which made the call.
  Caller caller = {};

  // CallSequence::append fills these in.
  SequenceId sequence = {};
  std::uint64_t number = 0;  ///< In its sequence, from 1.
  std::uint64_t hash = 0;    ///< Of the signatures of its sequence, up to and including this one.

  [[nodiscard]] bool reduces() const noexcept {
    return operation >= Operation::all_reduce && operation <= Operation::reduce_scatter;
  }
  [[nodiscard]] bool has_root() const noexcept {
    return operation == Operation::reduce || operation == Operation::broadcast || operation == Operation::scatter;
  }

  /// Equal for calls that match, such as a send and its receive.
  [[nodiscard]] std::uint64_t signature() const noexcept {
    const auto at = [](auto field, unsigned shift) { return static_cast<std::uint64_t>(field) << shift; };
    const std::uint64_t kind = at(operation == Operation::receive ? Operation::send : operation, 0) | at(type, 4) |
                               at(op, 8) | at(staged, 12) | at(uneven, 13) | at(caller.owner.kind, 14) | at(root, 16) |
                               at(caller.owner.number, 32);
    return kind * golden_ratio + count;
  }

  /// "all_reduce #118 (6291456 x bf16, sum) for a gradient bucket at train.cpp:40".
  [[nodiscard]] std::string describe() const {
    if (number == 0) return "start-up";
    const bool is_ballot = precedes != Operation::set_up;
    std::string text = cat(name_of(is_ballot ? precedes : operation), " #", number);
    if (operation > Operation::barrier && !is_ballot) {
      text += uneven ? cat(" (unequal parts of ", accel::name_of(type)) : cat(" (", count, " x ", accel::name_of(type));
      if (reduces()) text += cat(", ", accel::name_of(op));
      if (has_root()) text += cat(", root ", root);
      if (sequence.is_pair()) text += cat(", from ", sequence.from, " to ", sequence.to);
      text += staged ? ", in host memory)" : ")";
    }
    if (purpose != nullptr) text += cat(" for ", purpose);
    if (const Owner owner = caller.owner; owner.number > 1 && !is_ballot) {
      text += cat(owner.kind == Owner::Kind::model ? " of model " : " of Checkpoints ", owner.number);
    }
    return caller.where.line() == 0 ? text : cat(text, " at ", caller.where);
  }
};

}  // namespace accel::detail
