/// @file
/// The centre of the control channel, on a thread of rank 0. It hears from every rank, rank 0 included, notices those
/// that have died or frozen, works out who is being waited for, and tells all of them the job's first failure. It never
/// blocks on a rank.
#pragma once

#include <accel/detail/base/clock.hpp>
#include <accel/detail/base/log.hpp>
#include <accel/detail/control/call_checker.hpp>
#include <accel/detail/control/liveness.hpp>
#include <accel/detail/net/connection.hpp>
#include <accel/detail/net/failure.hpp>
#include <accel/detail/rendezvous/roster.hpp>

#include <sys/prctl.h>
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace accel::detail {

/// How long a wait may last before it is worth a notice.
inline double notice_interval(double timeout) noexcept { return std::min(30.0, timeout / 2); }

/// As `top -H` shows it.
inline constexpr const char* coordinator_thread_name = "accel-control";

class Coordinator {
 public:
  /// `main_call` and `main_step` say where rank 0 is, which may be far beyond a dead rank's last heartbeat.
  Coordinator(
      std::vector<Connection> connections, const std::vector<Host>& hosts, double timeout,
      std::function<std::string()> main_call, std::function<std::int64_t()> main_step = [] { return no_step; })
      : checker_(
            static_cast<int>(hosts.size()),
            [this](int rank, const Message& message) { member(rank).connection.queue(message); },
            [this](const Failure& failure) { fail(failure); }),
        timeout_(timeout),
        main_call_(std::move(main_call)),
        main_step_(std::move(main_step)) {
    for (Connection& connection : connections) {
      members_.push_back({static_cast<int>(members_.size()), std::move(connection), hosts[members_.size()]});
    }
  }

  Coordinator(const Coordinator&) = delete;
  Coordinator& operator=(const Coordinator&) = delete;

  /// Serves until rank 0 hangs up.
  void run() noexcept {
    ::prctl(PR_SET_NAME, coordinator_thread_name);
    std::vector<pollfd> entries(members_.size());
    for (double next_beat = 0; members_[0].connection.open();) {
      for (std::size_t rank = 0; rank < members_.size(); ++rank) entries[rank] = members_[rank].connection.interest();
      (void)::poll(entries.data(), entries.size(), heartbeat_ms);
      time_ = clock_.seconds();
      for (std::size_t rank = 0; rank < members_.size(); ++rank) {
        if (entries[rank].revents != 0) listen_to(members_[rank]);
      }
      if (time_ >= next_beat) {
        next_beat = time_ + heartbeat_ms * 1e-3;
        beat();
      }
      release_main();
      for (Member& one : members_) one.connection.flush();
    }
  }

 private:
  struct Member {
    int rank;
    Connection connection;
    Host host;
    double heard = 0;
    Heartbeat last = {};
  };

  [[nodiscard]] Member& member(int rank) { return members_[static_cast<std::size_t>(rank)]; }

  void listen_to(Member& one) {
    try {
      while (auto message = one.connection.receive()) {
        one.heard = time_;
        handle(one, *message);
      }
    } catch (const JobError& error) {
      fail({.text = cat(name(one), " is not speaking accel's protocol: ", error.message())});
    }
    if (checker_.has_left(one.rank) || failed_ || one.connection.open()) return;
    let_step_settle(main_step_());
    fail({Failure::Kind::lost, cat(name(one), " died or exited in mid-job", whereabouts(one), '.')});
  }

  /// Of a rank that has died or frozen.
  [[nodiscard]] std::string whereabouts(const Member& one) const {
    const std::string seen = last_seen(one);
    const std::string call = main_call_();
    return cat(at_about_step(one.last.step, main_step_()), ". It was process ", one.last.pid, seen,
               call == one.last.call && !seen.empty() ? "" : cat(", and rank 0 had come as far as ", call));
  }

  /// Nothing if the rank has gone quiet and its last heartbeat is from an earlier step.
  [[nodiscard]] std::string last_seen(const Member& one) const {
    const bool stale = (silent(one) || !one.connection.open()) && one.last.step < main_step_();
    return stale ? "" : cat(", last seen in or after ", one.last.call);
  }

  void handle(Member& one, Message& message) {
    switch (message.type()) {
      case MessageType::heartbeat: one.last = Heartbeat::read(message); return;
      case MessageType::waiting: return diagnose(one, message);
      case MessageType::failed: return fail(Failure::read(message));
      case MessageType::finish: main_waits_for_all_ = message.number() != 0; return;
      default: return checker_.handle(one.rank, message);
    }
  }

  /// Rank 0 takes the coordinator with it, so it stays for as long as others may go on without it.
  void release_main() {
    if (!main_waits_for_all_ || failed_) return;
    if (!checker_.all_have_left() && (*main_waits_for_all_ || checker_.has_independent_ranks())) return;
    main_waits_for_all_.reset();
    members_[0].connection.queue(Message(MessageType::finish));
  }

  void diagnose(const Member& one, Message& message) {
    const SequenceId sequence = read_sequence(message);
    const std::string call = message.text();
    const double seconds = static_cast<double>(message.number()) / 10;
    const bool gave_up = message.number() != 0;
    if (gave_up) {
      fail({Failure::Kind::timeout,
            cat(name(one), " gave up on ", call, " after ", timeout_, " s waiting for ", awaited(one.rank, sequence),
                ".\nAll ranks must make the same calls in the same order. If one is only slow, raise ACCEL_TIMEOUT.")});
    } else if (!failed_ && time_ >= next_notice_) {
      next_notice_ = time_ + notice_interval(timeout_) / 2;
      notice(name(one), " has waited ", seconds, " s in ", call, " for ", awaited(one.rank, sequence), '.');
    }
  }

  /// Names the ranks that do not respond or, if all do, those furthest behind and whoever they wait for in turn.
  [[nodiscard]] std::string awaited(int rank, const SequenceId& sequence) {
    std::vector<int> ranks;
    for (const Member& one : members_) {
      if (silent(one)) ranks.push_back(one.rank);
    }
    if (!ranks.empty()) return describe_ranks(ranks, "not responding");
    constexpr std::size_t longest_chain = 8;
    std::string text;
    for (std::vector<int> seen{rank}; seen.size() <= longest_chain; rank = ranks[0]) {
      ranks = checker_.awaited_by(rank, sequence);
      if (ranks.empty()) break;
      if (!text.empty()) text += ", which waits for ";
      if (std::count(seen.begin(), seen.end(), ranks[0]) != 0) return cat(text, "rank ", ranks[0], ": a deadlock");
      seen.push_back(ranks[0]);
      text += describe_ranks(ranks, "alive");
    }
    if (!text.empty()) return text;
    return cat("a device or the network: every rank has made the call",
               checker_.has_independent_ranks()
                   ? ", but perhaps not in the same order among its other groups and messages"
                   : "");
  }

  [[nodiscard]] std::string describe_ranks(const std::vector<int>& ranks, std::string_view state) {
    const Member& first = member(ranks[0]);
    return cat(numbered("rank", ranks), " (on ", first.host.name, ", ", state, ", process ", first.last.pid,
               silent(first) ? at_about_step(first.last.step, main_step_()) : at_step(first.last.step),
               last_seen(first), ')');
  }

  void beat() {
    const Message heartbeat = Heartbeat{static_cast<std::uint64_t>(::getpid()), main_step_(), ""}.message();
    for (Member& one : members_) {
      one.connection.queue(heartbeat);
      if (!silent(one) || time_ - one.heard <= timeout_) continue;
      fail({Failure::Kind::timeout,
            cat(name(one), " has not responded for ", timeout_, " s: it is frozen, or the network is cut",
                whereabouts(one), ". If it is in a debugger, raise ACCEL_TIMEOUT.")});
    }
    if (!failed_) checker_.compare_all();
  }

  /// One responsive rank on each host is asked to print the failure, so that every host's log has it once.
  void fail(const Failure& failure) {
    if (std::exchange(failed_, true)) return;
    std::vector<std::string> covered;
    for (Member& one : members_) {
      const bool prints = one.connection.open() && !silent(one) && (!checker_.has_left(one.rank) || one.rank == 0) &&
                          std::find(covered.begin(), covered.end(), one.host.id) == covered.end();
      if (prints) covered.push_back(one.host.id);
      Message message = failure.message();
      message.add(prints);
      one.connection.send(message);
    }
  }

  [[nodiscard]] bool silent(const Member& one) const {
    return !checker_.has_left(one.rank) && time_ - one.heard > std::clamp(timeout_ / 2, missed_heartbeats, 3.0);
  }

  [[nodiscard]] std::string name(const Member& one) const {
    return cat("rank ", one.rank, " of ", members_.size(), " on ", one.host.name);
  }

  std::vector<Member> members_;
  CallChecker checker_;
  double timeout_;
  std::function<std::string()> main_call_;
  std::function<std::int64_t()> main_step_;
  Stopwatch clock_;
  double time_ = 0;
  double next_notice_ = 0;
  std::optional<bool> main_waits_for_all_;  // Set while rank 0 waits to finish.
  bool failed_ = false;
};

}  // namespace accel::detail
