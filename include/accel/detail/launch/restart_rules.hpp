/// @file
/// What a job does next, as a pure function of what its hosts' launchers report. A job is a series of attempts, each
/// with fresh ranks. Every report carries its attempt's counts, so any launcher can take over the deciding.
#pragma once

#include <accel/detail/base/environment.hpp>
#include <accel/detail/net/socket.hpp>
#include <accel/job/exit_status.hpp>
#include <accel/job/world.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace accel::detail {

struct RestartSettings {
  static constexpr std::array variables{"ACCEL_RESTARTS", "ACCEL_MIN_RANKS", "ACCEL_RESTART_WAIT"};
  static constexpr int max_hosts = 1024;

  /// So many restarts in a row that get no further end the job.
  static constexpr int max_stalls = 3;

  int limit = 0;
  int min_ranks = 0;  ///< 0 for all of them.
  double wait = 60;
  double timeout = 600;

  static RestartSettings from(const Environment& env, double timeout) {
    const RestartSettings settings{env.integer("ACCEL_RESTARTS", 0, 1'000'000).value_or(0),
                                   env.integer("ACCEL_MIN_RANKS", 1, max_world_size).value_or(0),
                                   env.seconds("ACCEL_RESTART_WAIT").value_or(60), timeout};
    for (const char* name : variables) {
      require(!env.has(name) || env.has("ACCEL_RESTARTS"), name, " is set, but the job would never restart. ",
              "Set ACCEL_RESTARTS too.");
    }
    return settings;
  }

  [[nodiscard]] std::string text() const {
    return cat("ACCEL_RESTARTS=", limit, min_ranks == 0 ? "" : cat(", ACCEL_MIN_RANKS=", min_ranks),
               ", ACCEL_RESTART_WAIT=", wait);
  }
};

struct Attempt {
  int number = 0;  ///< From 1.
  int restarts = 0;
  int stalls = 0;                ///< Restarts in a row that got no further.
  std::uint64_t best_steps = 0;  ///< Of the attempts before it.
  int ranks = 0;
  int full_ranks = 0;        ///< Of the first attempt.
  std::string members = {};  ///< By host, '1' if it has ranks.
  std::string token = {};    ///< Its own. Two launchers that both took themselves to lead may have used one number.

  [[nodiscard]] bool has(std::size_t host) const noexcept { return host < members.size() && members[host] == '1'; }
};

/// How a host's part in an attempt stands.
enum class Phase : std::uint8_t {
  idle,  ///< It has had none.
  starting,
  running,
  finished,
  stopped,    ///< By a signal to a rank.
  signalled,  ///< The user has asked the job to end, however its ranks did.
  paused,     ///< Stopped to take in a host.
  lost,       ///< The job lost a rank.
  failed,     ///< By the program's own error.
};

struct HostReport {
  Attempt attempt = {};
  Phase phase = Phase::idle;
  std::uint64_t steps = 0;
  int ranks = 0;               ///< That it can start now.
  bool lacks_devices = false;  ///< It had more in that attempt.
  Address launcher = {};
  Address ranks_meet = {};    ///< If it has rank 0.
  bool has_advanced = false;  ///< It has saved a later step than it resumed from.

  [[nodiscard]] bool is_busy() const noexcept { return phase == Phase::starting || phase == Phase::running; }
};

struct Plan {
  Attempt attempt = {};
  std::vector<int> ranks = {};  ///< By host.
  std::vector<Address> launchers = {};
  Address ranks_meet = {};
};

struct Ruling {
  enum class Order : std::uint8_t {
    carry_on,  ///< Run the newest plan, or wait for the next.
    pause,     ///< Save and stop after a step.
    abort,     ///< The attempt cannot succeed.
    end,
    refuse,  ///< The two launchers are not of one job.
  };

  Order order = Order::carry_on;
  int status = 0;         ///< Of the job that ends.
  std::string text = {};  ///< Why it does.
  std::optional<Plan> plan = {};
};

/// What the deciding launcher knows.
struct Situation {
  std::vector<std::optional<HostReport>> heard;  ///< By host, lately.
  std::vector<bool> gone = {};  ///< By host: it refuses connections, so its launcher has ended, and its ranks with it.
  Attempt planned = {};         ///< The newest that this launcher can hand out.
  double quiet_for = 0;         ///< Seconds for which no host has been busy.
  bool has_heard_all = true;    ///< It has decided for long enough to have heard whoever can reach it.
  bool is_settled = true;       ///< No host has only just come into view, which others may be about to.
};

class RestartRules {
  using Order = Ruling::Order;

 public:
  RestartRules(const RestartSettings& settings, const Situation& situation)
      : settings_(settings), now_(situation), last_(situation.planned) {
    for (const auto& report : now_.heard) {
      if (report && report->attempt.number > last_.number) last_ = report->attempt;
    }
  }

  /// Whether ranks of the newest attempt are running, or may be about to: a host can have the plan and not yet have
  /// said so.
  [[nodiscard]] bool is_busy() const {
    const bool is_handing_out = now_.planned.number == last_.number && any(&RestartRules::is_late);
    return is_handing_out || in_phase(Phase::starting) || in_phase(Phase::running);
  }

  [[nodiscard]] Ruling rule() const {
    if (last_.number == 0) return first_plan();
    if (is_busy()) return {while_busy()};
    if (in_phase(Phase::failed)) return {Order::end, 1, "the job is not restarted, as the program itself has failed."};
    if (in_phase(Phase::signalled)) {
      return {Order::end, exit_stopped,
              in_phase(Phase::lost) ? "the job is not restarted, as a signal has asked it to stop." : ""};
    }
    if (in_phase(Phase::stopped) && !in_phase(Phase::paused)) {
      // One host's pause stops the ranks of all, and a new leader may have yet to hear that host.
      if (!now_.has_heard_all && any(&RestartRules::is_silent)) return {};
      return {Order::end, exit_stopped};
    }
    const std::size_t main = last_.members.find('1');
    if (is_current(main) && report(main).phase == Phase::finished && !in_phase(Phase::lost)) return {Order::end};
    return next_plan();
  }

 private:
  using Test = bool (RestartRules::*)(std::size_t) const;

  [[nodiscard]] const HostReport& report(std::size_t host) const { return now_.heard[host].value(); }
  [[nodiscard]] bool is_current(std::size_t host) const {
    return last_.has(host) && now_.heard[host] && report(host).attempt.number == last_.number;
  }
  [[nodiscard]] bool is_free(std::size_t host) const { return now_.heard[host] && !report(host).is_busy(); }
  [[nodiscard]] bool can_run(std::size_t host) const { return is_free(host) && report(host).ranks > 0; }
  [[nodiscard]] bool is_late(std::size_t host) const { return last_.has(host) && is_free(host) && !is_current(host); }
  [[nodiscard]] bool is_silent(std::size_t host) const { return last_.has(host) && !now_.heard[host]; }
  [[nodiscard]] bool is_newcomer(std::size_t host) const { return !last_.has(host) && can_run(host); }
  [[nodiscard]] bool is_rival(std::size_t host) const {
    return now_.heard[host] && report(host).attempt.number == last_.number && report(host).attempt.token != last_.token;
  }
  [[nodiscard]] bool has_ended(std::size_t host) const { return is_current(host) && is_free(host); }
  [[nodiscard]] bool is_awaited(std::size_t host) const {
    return (last_.has(host) || last_.number == 0) && (!can_run(host) || report(host).lacks_devices);
  }

  [[nodiscard]] std::vector<int> hosts_that(Test test) const {
    std::vector<int> hosts;
    for (std::size_t host = 0; host < now_.heard.size(); ++host) {
      if ((this->*test)(host)) hosts.push_back(static_cast<int>(host));
    }
    return hosts;
  }
  [[nodiscard]] bool any(Test test) const { return !hosts_that(test).empty(); }

  [[nodiscard]] bool in_phase(Phase phase) const {
    for (std::size_t host = 0; host < now_.heard.size(); ++host) {
      if (is_current(host) && report(host).phase == phase) return true;
    }
    return false;
  }

  /// Ranks that have joined learn of a failure by themselves. Those that have not would wait until the timeout.
  [[nodiscard]] Order while_busy() const {
    const bool never_starts =
        (now_.planned.number != last_.number || any(&RestartRules::has_ended)) && any(&RestartRules::is_late);
    const bool never_joins = in_phase(Phase::starting) &&
                             (in_phase(Phase::signalled) || (now_.has_heard_all && any(&RestartRules::is_silent)));
    if (in_phase(Phase::lost) || in_phase(Phase::failed) || never_starts || never_joins || any(&RestartRules::is_rival))
      return Order::abort;
    return any(&RestartRules::is_newcomer) ? Order::pause : Order::carry_on;
  }

  [[nodiscard]] Plan plan_for(Attempt attempt) const {
    Plan plan;
    attempt.ranks = 0;
    attempt.members.clear();
    for (std::size_t host = 0; host < now_.heard.size(); ++host) {
      plan.ranks.push_back(can_run(host) ? report(host).ranks : 0);
      plan.launchers.push_back(now_.heard[host] ? report(host).launcher : Address{});
      if (attempt.ranks == 0 && can_run(host)) plan.ranks_meet = report(host).ranks_meet;
      attempt.ranks += plan.ranks.back();
      attempt.members += can_run(host) ? '1' : '0';
    }
    ++attempt.number;
    plan.attempt = std::move(attempt);
    return plan;
  }

  [[nodiscard]] Ruling first_plan() const {
    if (const auto missing = hosts_that(&RestartRules::is_awaited); !missing.empty()) {
      if (now_.quiet_for < settings_.timeout) return {};
      return {Order::end, 1,
              cat(numbered("host", missing), " of ", now_.heard.size(), " did not join within ", settings_.timeout,
                  " s. Check that all hosts were started, with one main address, or raise ACCEL_TIMEOUT.")};
    }
    Plan plan = plan_for({});
    const int ranks = plan.attempt.full_ranks = plan.attempt.ranks;
    if (ranks > max_world_size)
      return {Order::end, 1, cat("the hosts have more ranks than the limit of ", max_world_size, '.')};
    if (settings_.min_ranks <= ranks) return {.plan = std::move(plan)};
    return {Order::end, 1,
            cat("ACCEL_MIN_RANKS is ", settings_.min_ranks, ", but the job has ", counted(ranks, "rank"), '.')};
  }

  [[nodiscard]] Ruling next_plan() const {
    Attempt next = last_;
    bool has_advanced = false;  // A later phase of a run may count its steps from 0 again.
    for (std::size_t host = 0; host < now_.heard.size(); ++host) {
      if (!is_current(host)) continue;
      next.best_steps = std::max(next.best_steps, report(host).steps);
      has_advanced = has_advanced || report(host).has_advanced;
    }
    const bool restarts = !in_phase(Phase::paused) || in_phase(Phase::lost);
    next.restarts += restarts ? 1 : 0;
    next.stalls =
        has_advanced || next.best_steps > last_.best_steps ? 0 : next.stalls + (restarts && last_.number > 1 ? 1 : 0);
    if (next.restarts > settings_.limit) {
      return {Order::end, 1, cat("the job is not restarted again, as ACCEL_RESTARTS is ", settings_.limit, '.')};
    }
    if (next.stalls >= RestartSettings::max_stalls) {
      return {Order::end, 1,
              cat("the job is not restarted again: ", next.stalls, " restarts in a row got no further than ",
                  counted(next.best_steps, "step"), '.')};
    }
    const std::vector<int> awaited = hosts_that(&RestartRules::is_awaited);
    if (!awaited.empty() && (now_.quiet_for < settings_.wait || !now_.is_settled)) return {};

    Plan plan = plan_for(next);
    const int fewest = settings_.min_ranks > 0 ? settings_.min_ranks : last_.full_ranks;
    const bool may_lead = is_majority();
    if (plan.attempt.ranks >= fewest && may_lead) return {.plan = std::move(plan)};
    // The others may be going on without these hosts, and would take them in again.
    const bool may_be_cut_off = !may_lead && last_.ranks - plan.attempt.ranks >= fewest;
    if (may_be_cut_off && now_.quiet_for < settings_.wait + settings_.timeout) return {};
    return {
        Order::end, 1,
        cat(numbered("host", awaited), " did not come back with all devices within ACCEL_RESTART_WAIT, which is ",
            settings_.wait, " s, so the job ends. ",
            plan.attempt.ranks >= fewest ? "The rest do not go on, as they may be the smaller side of a cut network."
                                         : cat("It has ", counted(plan.attempt.ranks, "rank"), " left, and needs ",
                                               fewest, ". To allow fewer, set ACCEL_MIN_RANKS."))};
  }

  /// Of two sides of a cut network, at most one may go on: the larger, or else the one with rank 0.
  [[nodiscard]] bool is_majority() const {
    int lead = 0;
    int tie = 0;
    for (std::size_t host = 0; host < now_.heard.size(); ++host) {
      const bool is_here = now_.heard[host].has_value();
      if (!last_.has(host) || (!is_here && host < now_.gone.size() && now_.gone[host])) continue;
      lead += is_here ? 1 : -1;
      if (tie == 0) tie = lead;
    }
    return lead > 0 || (lead == 0 && tie >= 0);
  }

  const RestartSettings& settings_;
  const Situation& now_;
  Attempt last_;
};

}  // namespace accel::detail
