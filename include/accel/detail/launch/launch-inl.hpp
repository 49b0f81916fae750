/// @file
/// The parts of `launch`, `launch_threads` and `join` that are the same for every backend.
#pragma once

#include <accel/detail/base/inline.hpp>
#include <accel/detail/launch/process.hpp>
#include <accel/detail/launch/threads.hpp>
#include <accel/launch.hpp>

#include <algorithm>
#include <array>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

namespace accel::detail {

ACCEL_INLINE int launch_processes(int argc, char** argv, std::span<const Candidate> candidates,
                                  const GroupOptions& options, const RankBody& body) {
  try {
    return Process({argv, argv + argc}, {candidates.begin(), candidates.end()}, options.timeout).launch(body);
  } catch (const Error& error) {
    notice(error.message());
    record_failure(error.message());
    return 1;
  }
}

ACCEL_INLINE void launch_on_threads(std::optional<int> ranks, std::span<const Candidate> candidates,
                                    const GroupOptions& options, const RankBody& body) {
  fill_closed_standard_descriptors();
  const auto env = Environment::current();
  refuse_restarts(env, "this program calls launch_threads");
  const LauncherWatch watch(env);
  const double timeout = timeout_from(env, options.timeout);
  const ThreadPlan plan = ranks ? ThreadPlan{0, *ranks} : plan_threads(candidates);
  run_threads(plan.ranks, timeout, [&](const std::shared_ptr<Job>& job) { return body(plan.backend, job); });
}

ACCEL_INLINE std::shared_ptr<Job> join_launcher(const Candidate& backend, const GroupOptions& options) {
  return Process({}, {backend}, options.timeout).join();
}

ACCEL_INLINE std::shared_ptr<Job> join_as(const Membership& member, const GroupOptions& options) {
  require(member.size == 1 || member.address.empty() == static_cast<bool>(member.broadcast),
          "join needs an address or ", "a broadcast for ", member.size, " ranks, and was given ",
          member.broadcast ? "both." : "neither.");
  fill_closed_standard_descriptors();
  const auto env = Environment::current();
  refuse_restarts(env, "this program calls join");
  LaunchInfo info{.rendezvous = {.interface = env.text("ACCEL_INTERFACE").value_or("")}};
  check_interface(info, env);
  JoinRequest request{member.rank, member.size, local_address(cat(hash(member.address))), member.address,
                      timeout_from(env, options.timeout)};
  request.interface = info.rendezvous.interface;
  if (member.broadcast) {
    meet_by_broadcast(request, [&](const std::string& text) {
      std::array<char, 256> bytes{};
      text.copy(bytes.data(), bytes.size() - 1);
      member.broadcast(std::as_writable_bytes(std::span(bytes)));
      return std::string(bytes.begin(), std::find(bytes.begin(), bytes.end(), '\0'));
    });
  } else if (member.address.find(':') != std::string::npos) {
    const auto address = parse_address(member.address);
    require(address.has_value(), "join was given the address ", quote(member.address),
            ". Write host:port, with a port from 1 to 65535.");
    request.address = info.rendezvous.address = *address;
    request.job_id = env.text("ACCEL_JOB_ID").value_or("");
    meet_at_address(request, info.rendezvous);
  }
  return join_and_watch_launcher(std::move(request), env);
}

ACCEL_INLINE int run_to_end(Job& job, const std::function<int()>& rank) {
  try {
    if (const int status = rank(); status != 0) return status;
  } catch (const std::exception& error) {
    job.fail(error);
    throw;
  } catch (...) {
    job.fail("it threw something that is not a std::exception.");
    throw;
  }
  job.finish();
  return job.stopped() ? exit_stopped : 0;
}

ACCEL_INLINE int note_status(Job& job, int status) {
  if (status == exit_stopped) job.mark_stopped();
  if (status == 0 || status == exit_stopped) return 0;
  job.fail(cat("it returned ", status, '.'));
  return status;
}

}  // namespace accel::detail
