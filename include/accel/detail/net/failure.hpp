/// @file
/// The first cause of a job's end, as it travels between ranks.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/net/message.hpp>

#include <cstdint>
#include <string>

namespace accel::detail {

struct Failure {
  enum class Kind : std::uint8_t { job, timeout, mismatch };

  Kind kind = Kind::job;
  std::string text;

  [[noreturn]] void raise() const {
    if (kind == Kind::timeout) throw TimeoutError(text);
    if (kind == Kind::mismatch) throw MismatchError(text);
    throw JobError(text);
  }

  [[nodiscard]] Message message() const { return Message(MessageType::failed, kind, text); }

  static Failure read(Message& message) {
    const auto kind = static_cast<Kind>(message.number());
    return {kind, message.text()};
  }
};

}  // namespace accel::detail
