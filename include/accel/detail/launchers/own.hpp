/// @file
/// accel's own launcher, which tells its ranks everything through variables. They name the launcher's process, so a
/// program that a rank starts in turn does not take them for its own.
#pragma once

#include <accel/detail/launchers/launch_info.hpp>

#include <optional>
#include <string>

namespace accel::detail {

/// Holds `LaunchInfo::claim` once a process has taken that place, so that its descendants do not take it again.
inline constexpr std::string_view claim_variable = "ACCEL_CLAIMED";

/// The descriptor of the launcher's RankBoard, and the rank's place on it.
inline constexpr std::string_view board_variable = "ACCEL_BOARD";
inline constexpr std::string_view entry_variable = "ACCEL_BOARD_ENTRY";

/// Makes a process the rank that `info` describes.
inline void make_rank(Environment& env, const LaunchInfo& info, int launcher) {
  env.set("ACCEL_LAUNCHER_PID", cat(launcher));
  env.set("ACCEL_JOB", info.job_id);
  env.set("ACCEL_RANK", cat(info.assignment->rank));
  env.set("ACCEL_WORLD_SIZE", cat(info.assignment->world_size.value));
  env.set("ACCEL_HOST", cat(info.host));
  env.set("ACCEL_MEET_AT", info.rendezvous.address.text());
  env.set("ACCEL_MEET_ON", info.rendezvous.interface);
}

/// The inverse of `Address::text`.
inline std::optional<Address> parse_address(std::string_view text) {
  if (text.starts_with('@')) return Address{.name = std::string(text.substr(1))};
  const std::size_t colon = text.rfind(':');
  if (colon == 0 || colon == std::string_view::npos) return std::nullopt;
  const int port = parse_number<int>(text.substr(colon + 1)).value_or(0);
  if (port < 1 || port > highest_port) return std::nullopt;
  const bool bracketed = text[0] == '[' && text[colon - 1] == ']';
  return Address{std::string(bracketed ? text.substr(1, colon - 2) : text.substr(0, colon)), port};
}

inline std::optional<LaunchInfo> from_own_launcher(const LaunchInputs& inputs) {
  const Environment& env = inputs.env;
  if (env.text("ACCEL_LAUNCHER_PID") != cat(inputs.parent)) return std::nullopt;
  const auto address = parse_address(env.text("ACCEL_MEET_AT").value_or(""));
  require(address && env.has("ACCEL_RANK"), "ACCEL_LAUNCHER_PID is set, but only accel's launcher may set it.");
  return LaunchInfo{.launcher = "accel",
                    .assignment = read_assignment(env, {"ACCEL_RANK", "ACCEL_WORLD_SIZE", "", ""}),
                    .host = env.integer("ACCEL_HOST", 0, max_world_size).value_or(0),
                    .rendezvous = {.address = *address, .interface = env.text("ACCEL_MEET_ON").value_or("")},
                    .job_id = env.raw("ACCEL_JOB").value_or("")};
}

}  // namespace accel::detail
