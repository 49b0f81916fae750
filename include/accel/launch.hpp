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

/// Tells `join` where this process stands in a job, for a program that starts its own processes. So that the ranks can
/// find each other, give either `address` or `broadcast`.
struct Membership {
  int rank = 0;              ///< This process's rank, from 0.
  int size = 1;              ///< The number of ranks in the job.
  std::string address = {};  ///< "host:port" of rank 0. On one host, any name that no other job uses will do.

  /// A function that gives every rank the bytes that rank 0 passes, as MPI_Bcast does. It is called once.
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

/// Starts the ranks, or joins those of a launcher such as torchrun, and runs `body(group)` on each. It returns the exit
/// status for `main` to return. `body` may return a status too.
///
/// It takes the first of `Backends` that can run the job, or Shm if you list none, with one rank for each device. Call
/// it once, first in `main`: the program is started again for each rank, so whatever comes before runs in all of them.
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

/// Runs `body(group)` on `ranks` threads of this process, for tests and notebooks. Once all have ended, it rethrows the
/// first failure.
template <Backend B = Shm, class Body>
void launch_threads(int ranks, Body body, const GroupOptions& options = {}) {
  detail::launch_on_threads(ranks, {}, options, [&](std::size_t /*backend*/, const std::shared_ptr<detail::Job>& job) {
    return detail::run_rank<B>(job, options, body);
  });
}

/// Runs `body(group)` on threads, with the backend and the number of ranks that `launch` would choose without a
/// launcher. Unlike `launch`, it may be called again and again.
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

/// Joins the job of the launcher that started this process, and returns its group. It starts no processes: where
/// `launch` would start several ranks on this host, this process is the only one.
template <Backend B = Shm>
[[nodiscard]] ProcessGroup<B> join(const GroupOptions& options = {}) {
  return {detail::join_launcher(detail::candidate<B>(), options), options};
}

/// Joins a job whose processes the program started itself, and returns its group. All ranks call this.
template <Backend B = Shm>
[[nodiscard]] ProcessGroup<B> join(const Membership& member, const GroupOptions& options = {}) {
  return {detail::join_as(member, options), options};
}

}  // namespace accel

#ifndef ACCEL_COMPILED
#include <accel/detail/launch/launch-inl.hpp>
#endif
