/// @file
/// The part of `launch` and `join` that is the same for every backend: this process finds out how it was started, and
/// then is a rank, or starts its host's ranks and watches them.
#pragma once

#include <accel/detail/base/cores.hpp>
#include <accel/detail/base/log.hpp>
#include <accel/detail/control/group_context.hpp>
#include <accel/detail/launch/launcher_watch.hpp>
#include <accel/detail/launch/plan.hpp>
#include <accel/detail/launch/restarts.hpp>
#include <accel/detail/launch/standard_streams.hpp>
#include <accel/detail/launch/supervisor.hpp>
#include <accel/detail/launchers/discover.hpp>
#include <accel/detail/rendezvous/addressing.hpp>
#include <accel/job/exit_status.hpp>

#include <fcntl.h>
#include <algorithm>
#include <climits>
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

/// Whether `error` only repeats the job's first failure.
inline bool repeats_failure(const Job& job, const std::exception& error) {
  return job.failure() != nullptr && message_of(error) == job.failure()->text;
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
    action.sa_handler = exit_as_if_killed;
    ::sigaction(signal, &action, nullptr);
  }
}

/// Programs seldom check `printf`, so a rank that has lost output would otherwise end with 0.
inline int status_after_output(int status) {
  for (std::FILE* stream : {stdout, stderr}) {
    const int fd = stream == stdout ? STDOUT_FILENO : STDERR_FILENO;
    const bool closed_by_program = ::fileno(stream) < 0 || ::fcntl(fd, F_GETFD) < 0;
    if (closed_by_program || (reader_has_gone(fd) && status != 0)) continue;
    const int error = std::fflush(stream) == 0 ? 0 : errno;
    if (std::ferror(stream) == 0) continue;
    if (reader_has_gone(fd)) return 128 + SIGPIPE;
    notice(describe_lost_output(fd, error));
    if (status == 0) status = 1;
  }
  return status;
}

/// For `join`, which returns while the job goes on.
inline std::shared_ptr<Job> join_and_watch_launcher(JoinRequest request, const Environment& env) {
  struct Joined {
    Joined(JoinRequest request, const Environment& env) : watch(env), job(std::move(request)) {}
    LauncherWatch watch;
    Job job;
  };
  const auto joined = std::make_shared<Joined>(std::move(request), env);
  return {joined, &joined->job};
}

/// `why` says that accel's launcher is not in charge.
inline void refuse_restarts(const Environment& env, std::string_view why) {
  require(RestartSettings::from(env, 0).limit == 0, "ACCEL_RESTARTS needs accel's own launcher, but ", why,
          ". Unset it, and use that launcher's restarts, such as torchrun --max-restarts. Or start a program that ",
          "calls launch once on each host, with NNODES and NODE_RANK.");
}

inline void print_warnings(const LaunchInfo& info) {
  if (info.assignment && info.assignment->rank != 0) return;
  for (const std::string& warning : info.warnings) warn(warning);
}

/// A warning if the program lists Nccl and yet runs on the CPU of a host that shows signs of GPUs, else nothing.
inline std::string unreached_gpus(const LaunchInfo& info, const Choice& choice) {
  if (info.cpu_only || !choice.passed_over.starts_with("nccl")) return {};
  const auto promised = Environment::current().text("SM_NUM_GPUS").value_or("0");
  const bool built_without = choice.passed_over.starts_with("nccl: not built in");
  if (promised == "0" && (!built_without || ::access("/dev/nvidiactl", F_OK) != 0)) return {};
  return cat(promised == "0" ? "this host has an NVIDIA driver" : cat("SM_NUM_GPUS is ", quote(promised)),
             ", but the job runs on the CPU. ", built_without ? "Link accel::nccl" : "Check nvidia-smi",
             ", or set ACCEL_BACKEND=", choice.backend, " if that is meant.");
}

/// One line on what was chosen, and a warning if that leaves GPUs without work.
inline void announce(const LaunchInfo& info, const Choice& choice, const World& world) {
  if (world.local_rank != 0) return;
  notice(describe(info, choice, world));
  for (const auto& warning : {idle_gpus(info, choice.inventory, world.local_size), unreached_gpus(info, choice)}) {
    if (!warning.empty()) warn(warning);
  }
}

class Process {
 public:
  /// Runs the program's body on the candidate with this index.
  using Body = std::function<int(std::size_t, const std::shared_ptr<Job>&)>;

  Process(std::vector<std::string> command, std::vector<Candidate> candidates, std::optional<double> timeout)
      : command_(std::move(command)), candidates_(std::move(candidates)), timeout_(timeout_from(env_, timeout)) {
    fill_closed_standard_descriptors();
    info_ = discover({env_, {command_.begin() + (command_.empty() ? 0 : 1), command_.end()}, ::getppid()});
    print_warnings(info_);
  }

  /// Returns the status for `main`.
  int launch(const Body& body) {
    if (info_.launcher == "accel") return run_own_rank(body);
    if (info_.assignment) {
      refuse_restarts(
          env_, cat(info_.launcher == "environment" ? "something else" : info_.launcher, " has started this rank"));
    }
    const bool dry_run = flag(env_, "ACCEL_DRY_RUN");
    if (!dry_run) check_interface(info_, env_);
    info_.exports.set(claim_variable, cat(info_.claim));
    export_variables(info_.exports);
    if (dry_run) return print_plan(choose_for_dry_run());
    if (!info_.excluded_because.empty()) {
      notice(info_.excluded_because);
      return 0;
    }
    obey_signals_as_first_process();
    const LauncherWatch watch(env_);
    if (!info_.assignment) return start_ranks(body);
    return info_.ranks_per_task > 1 ? start_ranks_of_task() : run_assigned_rank(body);
  }

  /// For a process that starts no others: unless a launcher gave it a rank, it is its host's one rank.
  std::shared_ptr<Job> join() {
    refuse_restarts(env_, "this program calls join");
    require(info_.ranks_per_task == 1, ranks_per_task_variable,
            " is set, but this program calls join, which starts no processes. Unset it.");
    if (!info_.assignment) {
      require(info_.excluded_because.empty(), info_.excluded_because);
      if (info_.ranks_here && info_.ranks_here->value > 1) {
        warn(info_.ranks_here->source, " has no effect: this program calls join, which starts no processes.");
      }
      info_.ranks_here = {1, "join, which starts no processes"};
    }
    if (flag(env_, "ACCEL_DRY_RUN")) std::exit(print_plan({.backend = candidates_[0].name}));
    check_interface(info_, env_);
    export_variables(info_.exports);
    const DeviceInventory inventory = candidates_[0].on_cpu ? DeviceInventory{} : candidates_[0].inventory();
    auto job = join_and_watch_launcher(make_join_request(info_, timeout_), env_);
    const std::string idle = idle_gpus(info_, inventory, job->world().local_size);
    if (!idle.empty() && job->world().local_rank == 0) warn(idle);
    return job;
  }

 private:
  [[nodiscard]] Choice choose(bool many_hosts) const {
    return choose_backend(candidates_, env_, many_hosts, info_.cpu_only);
  }

  /// The plan is worth seeing even from a build that could not carry it out.
  [[nodiscard]] Choice choose_for_dry_run() const {
    Choice choice = choose(false);
    if (info_.on_one_host() || (info_.assignment && !info_.assignment->local_size) ||
        candidates_[choice.index].spans_hosts) {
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
    const int ranks = expected_local_ranks(info_, choice.inventory);
    if (const auto idle = idle_gpus(info_, choice.inventory, ranks); ranks > 0 && !idle.empty()) warn(idle);
    return write_all(STDOUT_FILENO, plan_as_json(info_, choice) + '\n') ? 0 : 1;
  }

  [[nodiscard]] std::shared_ptr<Job> join_job(const LaunchInfo& info,
                                              std::shared_ptr<RankEntry> entry = std::make_shared<RankEntry>()) const {
    (void)std::setvbuf(stdout, nullptr, _IOLBF, 0);
    JoinRequest request = make_join_request(info, timeout_);
    if (entry->may_restart) request.address_may_be_stale = true;  // Rank 0 of an earlier attempt may be there.
    return std::make_shared<Job>(std::move(request), Reporting::print, std::make_shared<StopRequest>(),
                                 std::move(entry));
  }

  /// Another launcher started this rank. Whether the job leaves this host is sure only once all have joined.
  int run_assigned_rank(const Body& body) {
    Choice choice;
    try {
      choice = choose(false);
    } catch (const DeviceError& error) {
      // srun would leave the other ranks waiting for this one, so it joins in order to tell them.
      notice("rank ", info_.assignment->rank, ": ", error.message());
      return run_as_rank([&](std::size_t, const auto&) -> int { throw error; }, 0, join_job(info_));
    }
    const auto job = join_job(info_);
    const World& world = job->world();
    const auto agree = [&](std::size_t, const std::shared_ptr<Job>&) {
      if (world.local_size < world.size && !candidates_[choice.index].spans_hosts) choice = choose(true);
      const auto chosen = GroupContext(job).all_gather_text(choice.backend, "the choice of a backend");
      require(chosen[0] == choice.backend, "it chose the backend ", choice.backend, ", but rank 0 chose ", chosen[0],
              ". Check that every rank sees a GPU",
              choice.passed_over.empty() ? "." : cat(" (", choice.passed_over, ")."));
      announce(info_, choice, world);
      return body(choice.index, job);
    };
    return run_as_rank(agree, 0, job);
  }

  /// accel's launcher started this rank.
  int run_own_rank(const Body& body) {
    const auto entry =
        RankBoard::entry(env_.integer(board_variable, 0, INT_MAX).value_or(-1),
                         static_cast<std::size_t>(env_.integer(entry_variable, 0, max_local_ranks).value_or(0)));
    std::shared_ptr<Job> job;
    try {
      job = join_job(info_, entry);
    } catch (const JobError&) {
      entry->state = RankEntry::State::lost_a_rank;
      throw;
    }
    return run_as_rank(body, eligible(candidates_, env_).front(), job);
  }

  [[nodiscard]] LaunchInfo first_rank_of(const HostShare& share) const {
    LaunchInfo rank = info_;
    rank.job_id += share.token;
    rank.rendezvous.address = share.address;
    rank.assignment = {share.first_rank, {share.world_size, ""}};
    return rank;
  }

  int start_ranks(const Body& body) {
    const Choice choice = choose(info_.hosts > 1);
    const RestartSettings settings = RestartSettings::from(env_, timeout_);
    if (settings.limit > 0) return finish(start_with_restarts(choice, settings));
    const int ranks = ranks_to_start(info_, choice.inventory);
    const HostShare share = exchange_rank_counts(info_, ranks, choice.backend, timeout_);
    announce(info_, choice, {.size = share.world_size, .local_size = ranks});
    if (ranks == 1) return run_as_rank(body, choice.index, join_job(first_rank_of(share)));
    return run_ranks(choice, share, ranks);
  }

  /// Another launcher started this process, which starts several ranks in its place.
  [[nodiscard]] int start_ranks_of_task() const {
    const int here = std::max(expected_local_ranks(info_, {}), info_.ranks_per_task);
    const Choice choice = choose(here < info_.tasks() * info_.ranks_per_task);
    const HostShare share = exchange_rank_counts(info_, info_.ranks_per_task, choice.backend, timeout_);
    announce(info_, choice, {share.first_rank, share.world_size, info_.assignment->local_rank.value_or(0), here});
    return run_ranks(choice, share, info_.ranks_per_task);
  }

  [[nodiscard]] int run_ranks(const Choice& choice, const HostShare& share, int ranks) const {
    const int status = [&] {
      SignalQueue signals;
      return supervise(choice, share, ranks, signals, {}).status;
    }();
    return finish(status);
  }

  [[nodiscard]] int start_with_restarts(const Choice& choice, const RestartSettings& settings) const {
    SignalQueue signals;
    bool announced = false;
    return Restarts(info_, settings, candidates_[choice.index], choice, signals)
        .run([&](const HostShare& share, int ranks, const Supervision& supervision) {
          if (!std::exchange(announced, true)) {
            announce(info_, choice, {.size = share.world_size, .local_size = ranks_to_start(info_, choice.inventory)});
          }
          return supervise(choice, share, ranks, signals, supervision);
        });
  }

  Ending supervise(const Choice& choice, const HostShare& share, int ranks, SignalQueue& signals,
                   const Supervision& supervision) const {
    Environment env = Environment::current();
    env.set("ACCEL_BACKEND", choice.backend);
    for (const char* name : RestartSettings::variables) env.unset(name);  // A rank's own programs are other jobs.
    share_cores(env, usable_cores(), ranks);
    std::vector<RankStart> children;
    LaunchInfo rank = first_rank_of(share);
    for (int i = 0; i < ranks; ++i) {
      rank.assignment = {share.first_rank + i, {share.world_size, ""}};
      make_rank(children.emplace_back(RankStart{share.first_rank + i, env}).environment, rank, ::getpid());
    }
    return Supervisor(command_, std::move(children), grace_from(env), timeout_, signals, supervision).run();
  }

  /// For a launcher, once signals have their usual effect again.
  static int finish(int status) {
    if (status == exit_stopped) outlive_broken_pipes();
    if (status == 128 + SIGPIPE) (void)std::raise(SIGPIPE);  // As any program in a pipeline ends.
    if (status != 0 && status != exit_stopped)
      record_failure(cat("a rank ended with status ", status, ". The log says more."));
    return status;
  }

  /// The control channel prints the job's first failure, so only another one is printed here.
  static int run_as_rank(const Body& body, std::size_t backend, const std::shared_ptr<Job>& job) {
    int status = 1;
    try {
      status = body(backend, job);
    } catch (const std::exception& error) {
      const std::string_view what = message_of(error);
      job->fail(error);
      if (repeats_failure(*job, error)) {
        status = exit_other_rank_failed;
      } else if (!job->failed_with(what)) {
        notice(who(job->world()), ": ", job->without_rank(what));
      }
    } catch (...) {
      job->fail("it threw something that is not a std::exception.");
    }
    if (job->failure() != nullptr && !(job->entry().may_restart && job->failure()->lost_a_rank())) {
      record_failure(job->failure()->text);
    }
    return status_after_output(status);
  }

  Environment env_ = Environment::current();
  std::vector<std::string> command_;
  std::vector<Candidate> candidates_;
  double timeout_;
  LaunchInfo info_;
};

}  // namespace accel::detail
