/// @file
/// What this process is to do: be one rank of a job, or start the ranks of this host.
#pragma once

#include <accel/job/admission.hpp>
#include <accel/job/environment.hpp>
#include <accel/job/socket.hpp>

#include <optional>
#include <string>

namespace accel::detail {

inline constexpr int max_local_ranks = 2048;

inline double timeout_from(const Environment& environment, std::optional<double> option) {
  require(!option || (is_finite(*option) && *option > 0), "GroupOptions::timeout is ", option.value_or(0),
          ". Give a number of seconds above 0.");
  return option ? *option : environment.seconds("ACCEL_TIMEOUT").value_or(600);
}

/// The variables with which accel's launcher makes a process a rank. They name the launcher, so that a program which
/// the rank starts in turn does not take them for its own.
inline void make_rank(Environment& environment, int rank, int size, std::string_view job, int launcher) {
  environment.set("ACCEL_LAUNCHER_PID", cat(launcher));
  environment.set("ACCEL_JOB", job);
  environment.set("ACCEL_RANK", cat(rank));
  environment.set("ACCEL_WORLD_SIZE", cat(size));
}

/// The ticket of a process that accel's launcher, `parent`, started.
inline std::optional<Ticket> own_ticket(const Environment& environment, int parent) {
  if (environment.text("ACCEL_LAUNCHER_PID") != cat(parent)) return std::nullopt;
  const std::string job = environment.text("ACCEL_JOB").value_or("");
  return Ticket{.rank = environment.integer("ACCEL_RANK", 0, max_world_size).value_or(0),
                .size = environment.integer("ACCEL_WORLD_SIZE", 1, max_world_size).value_or(1),
                .address = local_address(job),
                .job = job};
}

}  // namespace accel::detail
