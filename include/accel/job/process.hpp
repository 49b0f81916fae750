/// @file
/// The part of `launch` and `join` that is the same for every backend: this process finds out how it was started, and
/// then is a rank, or starts its host's ranks and watches them.
#pragma once

#include <accel/core/log.hpp>
#include <accel/job/control.hpp>
#include <accel/job/cores.hpp>
#include <accel/job/discover.hpp>
#include <accel/job/plan.hpp>
#include <accel/job/rendezvous.hpp>
#include <accel/job/supervisor.hpp>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace accel::detail {

inline std::string_view message_of(const std::exception& error) {
  const auto* own = dynamic_cast<const Error*>(&error);
  return own != nullptr ? own->message() : error.what();
}

/// Whether `error` only repeats the job's first failure.
inline bool is_echo(const Control& control, const std::exception& error) {
  return control.failure() != nullptr && message_of(error) == control.failure()->text;
}

/// Leaves the reason where SageMaker shows it to the user. Elsewhere it does nothing.
inline void record_failure(std::string_view reason) {
  const SageMakerFiles files({Environment::current()});
  if (files.present()) files.report_failure(reason);
}

inline void export_variables(const Environment& variables) {
  for (const std::string& entry : variables.entries()) {
    const std::size_t equals = entry.find('=');
    ::setenv(entry.substr(0, equals).c_str(), entry.c_str() + equals + 1, 1);
  }
}

/// The kernel gives a container's first process no default action for a signal, so SIGTERM would not end it.
inline void obey_signals_as_first_process() {
  if (::getpid() != 1) return;
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) {
    struct sigaction action{};
    if (::sigaction(signal, nullptr, &action) != 0 || action.sa_handler != SIG_DFL) continue;
    action.sa_handler = [](int number) { ::_exit(128 + number); };
    ::sigaction(signal, &action, nullptr);
  }
}

inline void print_warnings(const Start& start) {
  if (start.seat && start.seat->rank != 0) return;
  for (const std::string& warning : start.warnings) warn(warning);
}

/// A warning if the program lists Nccl and yet runs on the CPU of a host that shows signs of GPUs, else nothing.
inline std::string unreached_gpus(const Start& start, const Choice& choice) {
  if (start.cpu_only || !choice.passed_over.starts_with("nccl")) return {};
  const auto promised = Environment::current().text("SM_NUM_GPUS").value_or("0");
  const bool built_without = choice.passed_over.starts_with("nccl: not built in");
  if (promised == "0" && (!built_without || ::access("/dev/nvidiactl", F_OK) != 0)) return {};
  return cat(promised == "0" ? "this host has an NVIDIA driver" : cat("SM_NUM_GPUS is ", quote(promised)),
             ", but the job runs on the CPU. ", built_without ? "Link accel::nccl" : "Check nvidia-smi",
             ", or set ACCEL_BACKEND=", choice.backend, " if that is meant.");
}

/// One line on what was chosen, and a warning if that leaves GPUs without work.
inline void announce(const Start& start, const Choice& choice, const World& world) {
  if (world.local_rank != 0) return;
  notice(describe(start, choice, world));
  for (const auto& warning : {idle_gpus(start, choice.census, world.local_size), unreached_gpus(start, choice)}) {
    if (!warning.empty()) warn(warning);
  }
}

class Process {
 public:
  /// Runs the program's body on the candidate with this index.
  using Body = std::function<int(std::size_t, const std::shared_ptr<Control>&)>;

  Process(std::vector<std::string> command, std::vector<Candidate> candidates, std::optional<double> timeout)
      : command_(std::move(command)), candidates_(std::move(candidates)), timeout_(timeout_from(env_, timeout)) {
    start_ = discover({env_, {command_.begin() + (command_.empty() ? 0 : 1), command_.end()}, ::getppid()});
    print_warnings(start_);
  }

  /// Returns the status for `main`.
  int launch(const Body& body) {
    if (start_.launcher == "accel") return be_rank(body, eligible(candidates_, env_).front(), admit_rank(start_));
    const bool dry_run = flag(env_, "ACCEL_DRY_RUN");
    if (!dry_run) check_interface(start_, env_);
    start_.exports.set(claim_variable, cat(start_.claim));
    export_variables(start_.exports);
    if (dry_run) return print_plan(choose_for_dry_run());
    if (!start_.sits_out.empty()) {
      notice(start_.sits_out);
      return 0;
    }
    obey_signals_as_first_process();
    return start_.seat ? take_seat(body) : start_ranks(body);
  }

  /// For a process that starts no others: without a seat it is its host's one rank.
  std::shared_ptr<Control> join() {
    if (!start_.seat) {
      require(start_.sits_out.empty(), start_.sits_out);
      if (start_.ranks_here && start_.ranks_here->value > 1) {
        warn(start_.ranks_here->source, " has no effect: this program calls join, which starts no processes.");
      }
      start_.ranks_here = {1, "join, which starts no processes"};
    }
    if (flag(env_, "ACCEL_DRY_RUN")) std::exit(print_plan({.backend = candidates_[0].name}));
    check_interface(start_, env_);
    export_variables(start_.exports);
    const Census census = candidates_[0].on_cpu ? Census{} : candidates_[0].census();
    auto control = std::make_shared<Control>(make_ticket(start_, timeout_));
    const std::string idle = idle_gpus(start_, census, control->world().local_size);
    if (!idle.empty() && control->world().local_rank == 0) warn(idle);
    return control;
  }

 private:
  [[nodiscard]] Choice choose(bool many_hosts) const {
    return choose_backend(candidates_, env_, many_hosts, start_.cpu_only);
  }

  /// The plan is worth seeing even from a build that could not carry it out.
  [[nodiscard]] Choice choose_for_dry_run() const {
    Choice choice = choose(false);
    if (start_.on_one_host() || (start_.seat && !start_.seat->local_size) || candidates_[choice.index].spans_hosts) {
      return choice;
    }
    try {
      return choose(true);
    } catch (const UsageError& error) {
      warn(error.message());
      return choice;
    }
  }

  [[nodiscard]] int print_plan(const Choice& choice) const {
    const int ranks = expected_local_ranks(start_, choice.census);
    if (const auto idle = idle_gpus(start_, choice.census, ranks); ranks > 0 && !idle.empty()) warn(idle);
    return write_all(STDOUT_FILENO, plan_as_json(start_, choice) + '\n') ? 0 : 1;
  }

  [[nodiscard]] std::shared_ptr<Control> admit_rank(const Start& start) const {
    (void)std::setvbuf(stdout, nullptr, _IOLBF, 0);
    return std::make_shared<Control>(make_ticket(start, timeout_), Reporting::print);
  }

  /// Another launcher started this rank. Whether the job leaves this host is sure only once all have joined.
  int take_seat(const Body& body) {
    Choice choice;
    try {
      choice = choose(false);
    } catch (const DeviceError& error) {
      // srun would leave the other ranks waiting for this one, so it joins in order to tell them.
      notice("rank ", start_.seat->rank, ": ", error.message());
      return be_rank([&](std::size_t, const auto&) -> int { throw error; }, 0, admit_rank(start_));
    }
    const auto control = admit_rank(start_);
    const World& world = control->world();
    const auto agree = [&](std::size_t, const std::shared_ptr<Control>&) {
      if (world.local_size < world.size && !candidates_[choice.index].spans_hosts) choice = choose(true);
      const auto chosen = control->exchange(choice.backend, "the choice of a backend");
      require(chosen[0] == choice.backend, "it chose the backend ", choice.backend, ", but rank 0 chose ", chosen[0],
              ". Check that every rank sees a GPU",
              choice.passed_over.empty() ? "." : cat(" (", choice.passed_over, ")."));
      announce(start_, choice, world);
      return body(choice.index, control);
    };
    return be_rank(agree, 0, control);
  }

  int start_ranks(const Body& body) {
    const Choice choice = choose(start_.hosts > 1);
    const int ranks = ranks_to_start(start_, choice.census);
    const Share share = call_the_roll(start_, ranks, choice.backend, timeout_);
    announce(start_, choice, {.size = share.world_size, .local_size = ranks});
    Start rank = start_;
    rank.meeting.address = share.address;
    rank.seat = {share.first_rank, {share.world_size, ""}};
    if (ranks == 1) return be_rank(body, choice.index, admit_rank(rank));

    Environment env = Environment::current();
    env.set("ACCEL_BACKEND", choice.backend);
    share_cores(env, usable_cores(), ranks);
    std::vector<RankStart> children;
    for (int i = 0; i < ranks; ++i, ++rank.seat->rank) {
      make_rank(children.emplace_back(RankStart{rank.seat->rank, env}).environment, rank, ::getpid());
    }
    const int status =
        Supervisor(command_, env.seconds("ACCEL_GRACE").value_or(110), timeout_).run(std::move(children));
    if (status != 0 && status != exit_stopped)
      record_failure(cat("a rank ended with status ", status, ". The log says more."));
    return status;
  }

  /// The control channel prints the job's first failure, so only another one is printed here.
  static int be_rank(const Body& body, std::size_t backend, const std::shared_ptr<Control>& control) {
    int status = 1;
    try {
      status = body(backend, control);
    } catch (const std::exception& error) {
      const std::string_view what = message_of(error);
      control->fail(what);
      if (is_echo(*control, error)) {
        status = exit_other_rank_failed;
      } else if (!control->failed_with(what)) {
        notice(who(control->world()), ": ", control->without_rank(what));
      }
    } catch (...) {
      control->fail("it threw something that is not a std::exception.");
    }
    if (control->failure() != nullptr) record_failure(control->failure()->text);
    return status;
  }

  Environment env_ = Environment::current();
  std::vector<std::string> command_;
  std::vector<Candidate> candidates_;
  double timeout_;
  Start start_;
};

}  // namespace accel::detail
