/// @file
/// The launcher of a job that may restart: it runs this host's part of one attempt after another.
#pragma once

#include <accel/detail/base/log.hpp>
#include <accel/detail/launch/launcher_group.hpp>
#include <accel/detail/launch/launcher_watch.hpp>
#include <accel/detail/launch/plan.hpp>
#include <accel/detail/launch/supervisor.hpp>

#include <algorithm>
#include <csignal>
#include <cstddef>
#include <functional>
#include <limits>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

namespace accel::detail {

class Restarts {
 public:
  /// Starts this host's ranks, and returns when they have ended.
  using Run = std::function<Ending(const HostShare& share, int ranks, const Supervision&)>;

  Restarts(const LaunchInfo& info, const RestartSettings& settings, const Candidate& backend, const Choice& choice,
           SignalQueue& signals)
      : info_(info),
        settings_(settings),
        backend_(backend),
        choice_(choice),
        signals_(signals),
        all_ranks_(ranks_to_start(info, choice.inventory)),
        report_{.ranks = all_ranks_},
        group_(info, settings, cat("the backend ", choice.backend), all_ranks_) {}

  /// Returns the status for `main`.
  int run(const Run& run_ranks) {
    for (Reminder reminder;;) {
      const Ruling ruling = group_.update(report_);
      if (ruling.order == Ruling::Order::end) return conclude(ruling);
      if (now() > leave_at_) return conclude({Ruling::Order::end, exit_stopped});
      if (ruling.plan) {
        follow(*ruling.plan, ruling.order == Ruling::Order::abort, run_ranks);
        reminder = {};
        continue;
      }
      if (reminder.due()) notice("host ", info_.host, " is waiting for the job's other hosts and devices.");
      (void)await(signals_.fd(), POLLIN, 0.005);
      while (const int signal = signals_.next()) {
        if (signal == SIGCHLD || signal == SIGUSR2 || signal == SIGPIPE) continue;
        if (report_.phase == Phase::idle) return 128 + signal;
        report_.phase == Phase::signalled ? (void)(leave_at_ = 0) : note_signal();
      }
      if (report_.ranks < all_ranks_ && now() > counted_at_ + 1) count_devices();
    }
  }

 private:
  /// The other hosts must hear of it, or they would go on without this one.
  void note_signal() {
    if (ending_.has_saved) notice("the job is not restarted, as a signal has asked it to stop.");
    report_.phase = Phase::signalled;
    leave_at_ = now() + grace_from(Environment::current());
  }

  /// A failure of this host's own ranks says more than the ruling, unless their work is saved and the user stops the
  /// job.
  [[nodiscard]] int conclude(const Ruling& ruling) const {
    if (!ruling.text.empty() && report_.phase != Phase::signalled) notice(ruling.text);
    if (report_.phase == Phase::idle || (report_.phase == Phase::lost && ruling.status == 0)) {
      if (ruling.text.empty()) notice("the job has ended without this host.");
      return ruling.status;
    }
    if (ending_.has_saved && ruling.status == exit_stopped) return exit_stopped;
    const bool has_failed = ending_.status != 0 && ending_.status != exit_stopped;
    return has_failed || report_.phase == Phase::signalled ? ending_.status : ruling.status;
  }

  void follow(const Plan& plan, bool is_over, const Run& run_ranks) {
    const Attempt before = std::exchange(report_.attempt, plan.attempt);
    ranks_ = plan.ranks[static_cast<std::size_t>(info_.host)];
    if (report_.phase == Phase::signalled) return;
    ending_ = {1, Phase::lost};  // Unless its ranks run.
    report_.steps = 0;
    report_.has_advanced = false;
    report_.lacks_devices = ranks_ > report_.ranks;
    report_.phase = ranks_ == 0 ? Phase::idle : report_.lacks_devices || is_over ? Phase::lost : Phase::starting;
    if (report_.phase != Phase::starting) return;
    tell_of(plan.attempt, before);

    HostShare share{std::accumulate(plan.ranks.begin(), plan.ranks.begin() + info_.host, 0), plan.attempt.ranks,
                    plan.ranks_meet, plan.attempt.token};
    if (info_.host == 0 && info_.hosts > 1) share.address.host = main_host_for_own_ranks(info_.rendezvous);
    const auto orders = [this](bool have_joined) {
      if (have_joined) report_.phase = Phase::running;
      const Ruling ruling = group_.update(report_);
      return ruling.plan || ruling.order == Ruling::Order::end ? Ruling::Order::abort : ruling.order;
    };
    const bool may_grow = plan.attempt.members.find('0') != std::string::npos;
    ending_ = run_ranks(share, ranks_, {orders, plan.attempt.number > 1, may_grow});
    if (ending_.phase == Phase::lost && !ending_.signalled) count_devices();
    report_.phase = ending_.phase;
    report_.steps = ending_.steps;
    report_.has_advanced = ending_.has_advanced;
    if (ending_.signalled && ending_.status != 0) note_signal();
  }

  void tell_of(const Attempt& attempt, const Attempt& before) const {
    if (attempt.number == 1) return;
    if (before.number > 0 && attempt.restarts > before.restarts) {
      notice("restart ", attempt.restarts, " of ", settings_.limit, ", on ", counted(attempt.ranks, "rank"), '.');
    } else {
      notice("a host has returned, so the job goes on with ", counted(attempt.ranks, "rank"), '.');
    }
    if (attempt.ranks >= attempt.full_ranks) return;
    std::vector<int> away;
    for (int host = 0; host < info_.hosts; ++host) {
      if (!attempt.has(static_cast<std::size_t>(host))) away.push_back(host);
    }
    warn("the job goes on with only ", attempt.ranks, " of its ", attempt.full_ranks, " ranks, as ",
         away.empty() ? "GPUs are missing."
                      : cat(numbered("host", away), " did not come back. ",
                            "A host whose launcher is started again is taken in."));
  }

  /// A backend without its GPUs has none: the job never moves to the CPU.
  void count_devices() {
    if (!choice_.inventory.gpus || choice_.inventory.devices < all_ranks_) return;
    const int had = report_.ranks;
    try {
      report_.ranks = std::min(all_ranks_, backend_.inventory().devices);
    } catch (const DeviceError& error) {
      report_.ranks = 0;
      if (had > 0) notice(error.message());
    }
    if (report_.ranks < had)
      warn("this host has only ", report_.ranks, " of its ", counted(all_ranks_, "GPU"), " now.");
    report_.lacks_devices = report_.ranks < ranks_;
    counted_at_ = now();
  }

  const LaunchInfo& info_;
  RestartSettings settings_;
  const Candidate& backend_;
  const Choice& choice_;
  SignalQueue& signals_;
  int all_ranks_;
  int ranks_ = 0;  // In the newest attempt.
  Ending ending_;
  double leave_at_ = std::numeric_limits<double>::max();
  double counted_at_ = 0;
  HostReport report_;
  LauncherGroup group_;
};

}  // namespace accel::detail
