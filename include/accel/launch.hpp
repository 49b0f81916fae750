/// @file
/// The three ways to a ProcessGroup: `launch` for programs, `launch_threads` for tests and notebooks, and `join` for
/// a process that something else started.
#pragma once

#include <accel/comm/process_group.hpp>
#include <accel/comm/shm/shm.hpp>
#include <accel/detail/launch/process.hpp>
#include <accel/detail/launch/threads.hpp>
#include <accel/job/exit_status.hpp>
#include <accel/job/precision.hpp>
#include <accel/job/sagemaker.hpp>
#include <accel/job/terminal.hpp>

#include <array>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace accel {

namespace detail {

template <class B>
concept BuiltIn = requires { sizeof(B); };

/// Runs `body` as one rank and returns its status. If it throws, the other ranks are told why.
template <Backend B, class Body>
int run_rank(const std::shared_ptr<Job>& job, const GroupOptions& options, Body& body) {
  int status = 0;
  try {
    ProcessGroup<B> group(job, options);
    if constexpr (std::is_void_v<decltype(body(group))>) {
      body(group);
    } else {
      status = body(group);
    }
    if (status == exit_stopped) {
      job->mark_stopped();
      status = 0;
    }
    status == 0 ? group.synchronize() : job->fail(cat("it returned ", status, '.'));
  } catch (const std::exception& error) {
    job->fail(message_of(error));
    throw;
  } catch (...) {
    job->fail("it threw something that is not a std::exception.");
    throw;
  }
  if (status != 0) return status;
  job->finish();
  return job->stopped() ? exit_stopped : 0;
}

template <class B>
constexpr Candidate candidate() {
  if constexpr (BuiltIn<B>) {
    return {backend_name<B>, B::inventory, B::spans_hosts, B::Device::host_memory};
  } else {
    return {backend_name<B>};
  }
}

/// `run_rank` on the backend with this index.
template <class B, class... Others, class Body>
int run_on(std::size_t index, const std::shared_ptr<Job>& job, const GroupOptions& options, Body& body) {
  if constexpr (BuiltIn<B>) {
    if (index == 0) return run_rank<B>(job, options, body);
  }
  if constexpr (sizeof...(Others) > 0) {
    if (index > 0) return run_on<Others...>(index - 1, job, options, body);
  }
  throw UsageError(cat("the backend ", backend_name<B>, " is not built in."));
}

}  // namespace detail

/// Runs `body(group)` on one rank for each device of the first of `Backends` that has any, and returns the status for
/// `main` to return. `body` may return a status too. Call this once, first in `main`: with several ranks the program
/// is started again for each, so whatever comes before runs in all of them.
template <class... Backends, class Body>
[[nodiscard]] int launch(int argc, char** argv, Body body, const GroupOptions& options = {}) {
  if constexpr (sizeof...(Backends) == 0) {
    return launch<Shm>(argc, argv, std::move(body), options);
  } else {
    try {
      return detail::Process({argv, argv + argc}, {detail::candidate<Backends>()...}, options.timeout)
          .launch([&](std::size_t backend, const std::shared_ptr<detail::Job>& job) {
            return detail::run_on<Backends...>(backend, job, options, body);
          });
    } catch (const Error& error) {
      detail::notice(error.message());
      detail::record_failure(error.message());
      return 1;
    }
  }
}

/// Runs `body(group)` on `ranks` threads of this process, and rethrows the first failure once all have ended.
template <Backend B = Shm, class Body>
void launch_threads(int ranks, Body body, const GroupOptions& options = {}) {
  detail::run_threads(ranks, detail::timeout_from(detail::Environment::current(), options.timeout),
                      [&](const std::shared_ptr<detail::Job>& job) { return detail::run_rank<B>(job, options, body); });
}

/// The same with the backend and the ranks that `launch` would choose on a plain start. A notebook may call it again
/// and again.
template <class... Backends, class Body>
void launch_threads(Body body, const GroupOptions& options = {}) {
  if constexpr (sizeof...(Backends) == 0) {
    launch_threads<Shm>(std::move(body), options);
  } else {
    const double timeout = detail::timeout_from(detail::Environment::current(), options.timeout);
    const detail::ThreadPlan plan = detail::plan_threads(std::array{detail::candidate<Backends>()...});
    detail::run_threads(plan.ranks, timeout, [&](const std::shared_ptr<detail::Job>& job) {
      return detail::run_on<Backends...>(plan.backend, job, options, body);
    });
  }
}

/// A place in a job, for a program that starts its own processes. Give an address or a broadcast.
struct Membership {
  int rank = 0;
  int size = 1;
  std::string address = {};  ///< "host:port" of rank 0, or on one host any name that is this job's alone.

  /// Gives every rank the bytes that rank 0 passes, as MPI_Bcast does. It is called once.
  std::function<void(std::span<std::byte>)> broadcast = {};
};

namespace detail {

inline std::shared_ptr<Job> join_as(const Membership& member, const GroupOptions& options) {
  require(member.size == 1 || member.address.empty() == static_cast<bool>(member.broadcast),
          "join needs an address or ", "a broadcast for ", member.size, " ranks, and was given ",
          member.broadcast ? "both." : "neither.");
  const auto env = Environment::current();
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
  return std::make_shared<Job>(std::move(request));
}

}  // namespace detail

/// Joins the job of the launcher that started this process. It starts no processes: where `launch` would start this
/// host's ranks, this process is the only one.
template <Backend B = Shm>
[[nodiscard]] ProcessGroup<B> join(const GroupOptions& options = {}) {
  return {detail::Process({}, {detail::candidate<B>()}, options.timeout).join(), options};
}

template <Backend B = Shm>
[[nodiscard]] ProcessGroup<B> join(const Membership& member, const GroupOptions& options = {}) {
  return {detail::join_as(member, options), options};
}

}  // namespace accel
