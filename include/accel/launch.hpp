/// @file
/// The three ways to a ProcessGroup: `launch` for programs, `launch_threads` for tests and notebooks, and `join` for
/// a process that something else started.
#pragma once

#include <accel/comm/process_group.hpp>
#include <accel/comm/shm/shm.hpp>
#include <accel/job/exit_status.hpp>
#include <accel/job/precision.hpp>
#include <accel/job/sagemaker.hpp>
#include <accel/job/terminal.hpp>

#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>

namespace accel {

/// A place in a job, for a program that starts its own processes. Give an address or a broadcast.
struct Membership {
  int rank = 0;
  int size = 1;
  std::string address = {};  ///< "host:port" of rank 0, or on one host any name that is this job's alone.

  /// Gives every rank the bytes that rank 0 passes, as MPI_Bcast does. It is called once.
  std::function<void(std::span<std::byte>)> broadcast = {};
};

namespace detail {

/// Runs one rank on the candidate with this index, and returns its status.
using RankBody = std::function<int(std::size_t backend, const std::shared_ptr<Job>&)>;

int launch_processes(int argc, char** argv, std::span<const Candidate> candidates, const GroupOptions& options,
                     const RankBody& body);

/// Without `ranks`, on the backend and the ranks that a plain start would choose.
void launch_on_threads(std::optional<int> ranks, std::span<const Candidate> candidates, const GroupOptions& options,
                       const RankBody& body);

std::shared_ptr<Job> join_launcher(const Candidate& backend, const GroupOptions& options);
std::shared_ptr<Job> join_as(const Membership& member, const GroupOptions& options);

/// Runs `rank`, and then leaves the job. If it throws, the other ranks are told why.
int run_to_end(Job& job, const std::function<int()>& rank);

/// Tells the job what a rank's body returned, and gives 0 if that is no failure.
int note_status(Job& job, int status);

template <class B>
concept BuiltIn = requires { sizeof(B); };

template <Backend B, class Body>
int run_rank(const std::shared_ptr<Job>& job, const GroupOptions& options, Body& body) {
  return run_to_end(*job, [&] {
    ProcessGroup<B> group(job, options);
    int status = 0;
    if constexpr (std::is_void_v<decltype(body(group))>) {
      body(group);
    } else {
      status = note_status(*job, body(group));
    }
    if (status == 0) group.synchronize();
    return status;
  });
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
    return detail::launch_processes(argc, argv, std::array{detail::candidate<Backends>()...}, options,
                                    [&](std::size_t backend, const std::shared_ptr<detail::Job>& job) {
                                      return detail::run_on<Backends...>(backend, job, options, body);
                                    });
  }
}

/// Runs `body(group)` on `ranks` threads of this process, and rethrows the first failure once all have ended.
template <Backend B = Shm, class Body>
void launch_threads(int ranks, Body body, const GroupOptions& options = {}) {
  detail::launch_on_threads(ranks, {}, options, [&](std::size_t /*backend*/, const std::shared_ptr<detail::Job>& job) {
    return detail::run_rank<B>(job, options, body);
  });
}

/// The same with the backend and the ranks that `launch` would choose on a plain start. A notebook may call it again
/// and again.
template <class... Backends, class Body>
void launch_threads(Body body, const GroupOptions& options = {}) {
  if constexpr (sizeof...(Backends) == 0) {
    launch_threads<Shm>(std::move(body), options);
  } else {
    detail::launch_on_threads({}, std::array{detail::candidate<Backends>()...}, options,
                              [&](std::size_t backend, const std::shared_ptr<detail::Job>& job) {
                                return detail::run_on<Backends...>(backend, job, options, body);
                              });
  }
}

/// Joins the job of the launcher that started this process. It starts no processes: where `launch` would start this
/// host's ranks, this process is the only one.
template <Backend B = Shm>
[[nodiscard]] ProcessGroup<B> join(const GroupOptions& options = {}) {
  return {detail::join_launcher(detail::candidate<B>(), options), options};
}

template <Backend B = Shm>
[[nodiscard]] ProcessGroup<B> join(const Membership& member, const GroupOptions& options = {}) {
  return {detail::join_as(member, options), options};
}

}  // namespace accel

#ifndef ACCEL_COMPILED
#include <accel/detail/launch/launch-inl.hpp>
#endif
