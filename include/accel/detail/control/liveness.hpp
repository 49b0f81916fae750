/// @file
/// Heartbeats, and what they tell of a rank that later dies or freezes.
#pragma once

#include <accel/detail/base/clock.hpp>
#include <accel/detail/base/text.hpp>
#include <accel/detail/net/message.hpp>

#include <algorithm>
#include <cstdint>
#include <string>

namespace accel::detail {

inline constexpr int heartbeat_ms = 100;

/// A silence longer than this is not just the gap between two heartbeats.
inline constexpr double missed_heartbeats = 3e-3 * heartbeat_ms;

/// Stands for the step of a rank that has not begun to train.
inline constexpr std::int64_t no_step = -1;

/// ", at step 137", or nothing.
inline std::string at_step(std::int64_t step) { return step == no_step ? "" : cat(", at step ", step); }

/// For a rank that cannot be asked, whose last heartbeat may be many steps old. A rank that waits for it knows better.
inline std::string at_about_step(std::int64_t heard, std::int64_t of_waiting_rank) {
  const std::int64_t step = std::max(heard, of_waiting_rank);
  return step == no_step ? "" : cat(", at about step ", step);
}

/// Lets a rank that has just learnt of a death end the step that the dead one had ended, before it says where it is.
inline void let_step_settle(std::int64_t step) noexcept {
  if (step != no_step) sleep_for(0.02);
}

struct Heartbeat {
  std::uint64_t pid = 0;
  std::int64_t step = no_step;
  std::string call = "start-up";

  [[nodiscard]] Message message() const { return Message(MessageType::heartbeat, pid, step, call); }

  static Heartbeat read(Message& message) {
    return {message.number(), static_cast<std::int64_t>(message.number()), message.text()};
  }
};

}  // namespace accel::detail
