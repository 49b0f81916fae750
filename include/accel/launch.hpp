/// @file
/// The three ways to a ProcessGroup: `launch` for programs, `launch_threads` for tests and notebooks, and `join` for
/// a process that something else started.
#pragma once

#include <accel/comm/process_group.hpp>
#include <accel/comm/shm/shm.hpp>
#include <accel/job/cores.hpp>
#include <accel/job/plan.hpp>
#include <accel/job/supervisor.hpp>

#include <cstdio>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <type_traits>
#include <vector>

namespace accel {

namespace detail {

template <class B>
concept BuiltIn = requires { sizeof(B); };

/// Runs `body` as one rank and returns its status. If it throws, the other ranks are told why.
template <Backend B, class Body>
int run_rank(const std::shared_ptr<Control>& control, const GroupOptions& options, Body& body) {
  int status = 0;
  try {
    ProcessGroup<B> group(control, options);
    if constexpr (std::is_void_v<decltype(body(group))>) {
      body(group);
    } else {
      status = body(group);
    }
    if (status == exit_stopped) {
      control->mark_stopped();
      status = 0;
    }
    status == 0 ? group.synchronize() : control->fail(cat("it returned ", status, '.'));
  } catch (const std::exception& error) {
    const auto* own = dynamic_cast<const Error*>(&error);
    control->fail(own != nullptr ? own->message() : error.what());
    throw;
  } catch (...) {
    control->fail("it threw something that is not a std::exception.");
    throw;
  }
  if (status != 0) return status;
  control->finish();
  return control->stopped() ? exit_stopped : 0;
}

/// Whether `error` only repeats the job's first failure.
inline bool is_echo(const Control& control, const std::exception& error) {
  const auto* own = dynamic_cast<const Error*>(&error);
  return own != nullptr && control.failure() != nullptr && own->message() == control.failure()->text;
}

/// Runs this process's rank. The control channel prints the first failure, so only another one is printed here.
template <Backend B, class Body>
int be_rank(Ticket ticket, const GroupOptions& options, Body& body) {
  (void)std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const auto control = std::make_shared<Control>(std::move(ticket), Reporting::print);
  try {
    return run_rank<B>(control, options, body);
  } catch (const std::exception& error) {
    if (is_echo(*control, error)) return exit_other_rank_failed;
    const auto* own = dynamic_cast<const Error*>(&error);
    const std::string_view what = own != nullptr ? own->message() : error.what();
    if (!control->failure()->text.ends_with(what)) notice(who(control->world()), ": ", what);
    return 1;
  } catch (...) {
    return 1;
  }
}

struct Start {
  std::vector<std::string> arguments;
  Environment environment = Environment::current();
  std::string passed_over = {};  ///< The backends that could not be used, and why.
};

/// Returns the program's status, or nothing if this is not the backend to use.
template <class B, class Body>
std::optional<int> try_backend(Start& start, const GroupOptions& options, Body& body) {
  const std::string_view name = backend_name<B>;
  Environment& environment = start.environment;
  const auto wanted = environment.text("ACCEL_BACKEND");
  if (wanted && *wanted != name) return std::nullopt;
  const auto pass_over = [&](std::string_view why) {
    start.passed_over += cat(start.passed_over.empty() ? "" : "; ", name, ": ", why);
    return std::nullopt;
  };
  if constexpr (!BuiltIn<B>) {
    return pass_over("not built in");
  } else {
    const double timeout = timeout_from(environment, options.timeout);
    if (auto ticket = own_ticket(environment, ::getppid())) {
      ticket->timeout = timeout;
      return be_rank<B>(std::move(*ticket), options, body);
    }
    const Census census = B::census();
    if (census.devices == 0) return pass_over(census.summary);
    const int ranks = environment.integer("ACCEL_NPROC", 1, max_local_ranks).value_or(census.default_ranks);
    notice(counted(ranks, "rank"), " on ", census.summary, ", backend ", name,
           start.passed_over.empty() ? "" : cat(" (", start.passed_over, ')'));
    if (ranks == 1) return be_rank<B>({.timeout = timeout}, options, body);

    environment.set("ACCEL_BACKEND", name);
    share_cores(environment, usable_cores(), ranks);
    const std::string job = random_token();
    std::vector<RankStart> children;
    for (int rank = 0; rank < ranks; ++rank) {
      make_rank(children.emplace_back(RankStart{rank, environment}).environment, rank, ranks, job, ::getpid());
    }
    return Supervisor(start.arguments, environment.seconds("ACCEL_GRACE").value_or(110)).run(std::move(children));
  }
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
      detail::Start start{{argv, argv + argc}};
      std::optional<int> status;
      if ((... || (status = detail::try_backend<Backends>(start, options, body)).has_value())) return *status;
      detail::require(!start.passed_over.empty(), "ACCEL_BACKEND is ",
                      detail::quote(start.environment.text("ACCEL_BACKEND").value_or("")),
                      ", but this program has only", detail::cat(' ', detail::backend_name<Backends>)...,
                      ". Choose one of these, or unset it.");
      throw UsageError(detail::cat("no backend can be used (", start.passed_over, ")."));
    } catch (const Error& error) {
      detail::notice(error.message());
      return 1;
    }
  }
}

/// Runs `body(group)` on `ranks` threads of this process, and rethrows the first failure once all have ended.
template <Backend B = Shm, class Body>
void launch_threads(int ranks, Body body, const GroupOptions& options = {}) {
  detail::require(ranks >= 1 && ranks <= detail::max_local_ranks, "launch_threads was asked for ", ranks,
                  " ranks. Ask for 1 to ", detail::max_local_ranks, '.');
  const double timeout = detail::timeout_from(detail::Environment::current(), options.timeout);
  const std::string job = detail::random_token();
  std::vector<std::exception_ptr> causes(static_cast<std::size_t>(ranks));
  std::vector<std::exception_ptr> echoes(causes.size());
  const auto be_thread = [&](int rank) {
    const auto index = static_cast<std::size_t>(rank);
    std::shared_ptr<detail::Control> control;
    try {
      control =
          std::make_shared<detail::Control>(detail::Ticket{rank, ranks, detail::local_address(job), job, timeout});
      if (detail::run_rank<B>(control, options, body) != 0) control->check();
    } catch (const std::exception& error) {
      (control && detail::is_echo(*control, error) ? echoes : causes)[index] = std::current_exception();
    } catch (...) {
      causes[index] = std::current_exception();
    }
  };
  {
    std::vector<std::jthread> threads;
    threads.reserve(causes.size());
    for (int rank = 0; rank < ranks; ++rank) threads.emplace_back(be_thread, rank);
  }
  causes.insert(causes.end(), echoes.begin(), echoes.end());
  for (const std::exception_ptr& error : causes) {
    if (error) std::rethrow_exception(error);
  }
}

/// A place in a job, for a program that starts its own processes.
struct Membership {
  int rank = 0;
  int size = 1;
  std::string address = {};  ///< "host:port" of rank 0, or on one host any name that is this job's alone.
};

/// Joins the job that started this process. A process that nothing started is a world of one.
template <Backend B = Shm>
[[nodiscard]] ProcessGroup<B> join(const GroupOptions& options = {}) {
  const auto environment = detail::Environment::current();
  detail::Ticket ticket = detail::own_ticket(environment, ::getppid()).value_or(detail::Ticket{});
  ticket.timeout = detail::timeout_from(environment, options.timeout);
  return {std::make_shared<detail::Control>(std::move(ticket)), options};
}

template <Backend B = Shm>
[[nodiscard]] ProcessGroup<B> join(const Membership& member, const GroupOptions& options = {}) {
  detail::require(member.size == 1 || !member.address.empty(), "join needs an address for ", member.size, " ranks.");
  detail::Ticket ticket{member.rank, member.size, detail::local_address(member.address), member.address,
                        detail::timeout_from(detail::Environment::current(), options.timeout)};
  if (const auto colon = member.address.rfind(':'); colon != std::string::npos) {
    const int port = detail::parse_number<int>(member.address.substr(colon + 1)).value_or(0);
    detail::require(colon > 0 && port > 0 && port < 65536, "join was given the address ", detail::quote(member.address),
                    ". Write host:port, with a port from 1 to 65535.");
    ticket.address = {member.address.substr(0, colon), port};
    ticket.job = {};
  }
  return {std::make_shared<detail::Control>(std::move(ticket)), options};
}

}  // namespace accel
