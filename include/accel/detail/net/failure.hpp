/// @file
/// The first cause of a job's end, as it travels between ranks.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/net/message.hpp>

#include <cstdint>
#include <string>

namespace accel::detail {

struct Failure {
  enum class Kind : std::uint8_t {
    job,  ///< The program's own error.
    timeout,
    mismatch,
    lost,  ///< A rank has died, or its device or the network has failed.
  };

  Kind kind = Kind::job;
  std::string text;

  /// Whether the other ranks' state is sound, and the job may work if it is started again.
  [[nodiscard]] bool lost_a_rank() const noexcept { return kind == Kind::lost || kind == Kind::timeout; }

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
