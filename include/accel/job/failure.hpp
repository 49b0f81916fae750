/// @file
/// The first cause of a job's end, as it travels between ranks, and the exit statuses that tell causes from effects.
#pragma once

#include <accel/core/error.hpp>
#include <accel/job/link.hpp>

#include <cstdint>
#include <string>

namespace accel {

/// A rank's exit status when it ended because another failed. accel's launcher looks past it for the cause.
inline constexpr int exit_other_rank_failed = 69;

/// The exit status of a job that stopped on request and can be resumed. It is no failure.
inline constexpr int exit_stopped = 75;

namespace detail {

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

}  // namespace detail
}  // namespace accel
