/// @file
/// The fields that a rank and the coordinator both write and read.
#pragma once

#include <accel/detail/control/call.hpp>
#include <accel/detail/net/message.hpp>

#include <cstdint>

namespace accel::detail {

/// Stands for the hash of a call that has left the CallLog.
inline constexpr std::uint64_t unknown_hash = 0;

inline void add_sequence(Message& message, const SequenceId& id) {
  message.add(id.group);
  message.add(id.from);
  message.add(id.to);
}

inline SequenceId read_sequence(Message& message) {
  return {message.number(), static_cast<std::int32_t>(message.number()), static_cast<std::int32_t>(message.number())};
}

/// How far a rank has come in a sequence.
struct Position {
  SequenceId sequence;
  std::uint64_t calls = 0;
  std::uint64_t hash = unknown_hash;

  void add_to(Message& message) const {
    add_sequence(message, sequence);
    message.add(calls);
    message.add(hash);
  }

  [[nodiscard]] Message message(MessageType type) const {
    Message message(type);
    add_to(message);
    return message;
  }

  static Position read(Message& message) { return {read_sequence(message), message.number(), message.number()}; }
  static Position after(const Call& call) noexcept { return {call.sequence, call.number, call.hash}; }
};

}  // namespace accel::detail
