/// @file
/// The centre of the control channel, on a thread of rank 0. It hears from every rank, rank 0 included, compares their
/// calls, works out who is being waited for, and tells all of them the job's first failure. It never blocks on a rank.
#pragma once

#include <accel/detail/base/clock.hpp>
#include <accel/detail/base/log.hpp>
#include <accel/detail/control/liveness.hpp>
#include <accel/detail/net/connection.hpp>
#include <accel/detail/net/failure.hpp>
#include <accel/detail/rendezvous/roster.hpp>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace accel::detail {

/// How long a wait may last before it is worth a notice.
inline double notice_interval(double timeout) noexcept { return std::min(30.0, timeout / 2); }

class Coordinator {
 public:
  /// `main_call` describes rank 0's newest call, which may be much newer than a dead rank's last heartbeat.
  Coordinator(std::vector<Connection> connections, const std::vector<Host>& hosts, double timeout,
              std::function<std::string()> main_call)
      : timeout_(timeout), main_call_(std::move(main_call)), process_(ProcessId::current(hosts[0].id)) {
    for (Connection& connection : connections) members_.push_back({std::move(connection), hosts[members_.size()]});
  }

  /// Serves until rank 0 hangs up.
  void run() noexcept {
    std::vector<pollfd> entries(members_.size());
    for (double next_beat = 0; members_[0].connection.open();) {
      for (std::size_t rank = 0; rank < members_.size(); ++rank) entries[rank] = members_[rank].connection.interest();
      (void)::poll(entries.data(), entries.size(), heartbeat_ms);
      time_ = clock_.seconds();
      const bool beat_due = time_ >= next_beat;
      for (std::size_t rank = 0; rank < members_.size(); ++rank) {
        const Member& member = members_[rank];
        const bool ended = beat_due && !member.left && may_have_died(time_ - member.heard, timeout_) &&
                           member.process.has_ended(process_);
        if (ended || entries[rank].revents != 0) listen_to(rank, ended);
      }
      if (beat_due) {
        next_beat = time_ + heartbeat_ms * 1e-3;
        beat();
      }
      for (Member& member : members_) member.connection.flush();
    }
  }

 private:
  struct Member {
    Connection connection;
    Host host;
    ProcessId process = {};
    double heard = 0;
    std::uint64_t calls = 0;
    std::string last_call = "start-up";
    std::optional<std::string> offer = {};
    bool left = false;
  };

  /// A call that some ranks have reported and others not yet.
  struct OpenCall {
    std::uint64_t sequence;
    std::uint64_t signature;
    std::string description;
    std::size_t first_rank;
    std::size_t reports = 0;
  };

  void listen_to(std::size_t rank, bool ended) {
    Member& member = members_[rank];
    try {
      while (auto message = member.connection.receive()) {
        member.heard = time_;
        handle(rank, *message);
      }
    } catch (const JobError& error) {
      fail({.text = cat(name(rank), " is not speaking accel's protocol: ", error.message())});
    }
    if (member.left || failed_ || (member.connection.open() && !ended)) return;
    const std::string newest = main_call_();
    fail({.text = cat(name(rank), " died or exited in mid-job. It was last seen in or after ", member.last_call,
                      newest == member.last_call ? "" : cat(", and rank 0 had come as far as ", newest), '.')});
  }

  void handle(std::size_t rank, Message& message) {
    Member& member = members_[rank];
    switch (message.type()) {
      case MessageType::beat:
        member.process = ProcessId::read(message);
        member.calls = message.number();
        member.last_call = message.text();
        return;
      case MessageType::offer: member.offer = message.text(); return share_offers();
      case MessageType::call: return compare(rank, message);
      case MessageType::waiting: return diagnose(rank, message);
      case MessageType::failed: return fail(Failure::read(message));
      case MessageType::left: return see_off(rank);
      default: throw JobError("a message of an unknown type");
    }
  }

  void share_offers() {
    if (!std::all_of(members_.begin(), members_.end(), [](const Member& m) { return m.offer.has_value(); })) return;
    Message offers(MessageType::offers);
    for (Member& member : members_) offers.add(*std::exchange(member.offer, std::nullopt));
    tell_all(offers);
  }

  void compare(std::size_t rank, Message& message) {
    OpenCall call{message.number(), message.number(), message.text(), rank};
    auto open = std::partition_point(open_calls_.begin(), open_calls_.end(),
                                     [&](const OpenCall& other) { return other.sequence < call.sequence; });
    if (open == open_calls_.end() || open->sequence != call.sequence) open = open_calls_.insert(open, call);
    if (open->signature != call.signature) {
      const auto [low, high] = std::minmax(*open, call, [](auto& a, auto& b) { return a.first_rank < b.first_rank; });
      return fail({Failure::Kind::mismatch,
                   cat("ranks disagree about a collective.\n  rank ", low.first_rank, ": ", low.description,
                       "\n  rank ", high.first_rank, ": ", high.description,
                       "\nAll ranks must make the same calls in the same order, with equal counts and types.")});
    }
    if (++open->reports < members_.size()) return;
    open_calls_.erase(open);
    if (!failed_) tell_all(Message(MessageType::agreed, call.sequence));
  }

  void diagnose(std::size_t rank, Message& message) {
    const std::uint64_t sequence = message.number();
    const std::string call = message.text();
    const double seconds = static_cast<double>(message.number()) / 10;
    const bool gave_up = message.number() != 0;
    if (gave_up) {
      fail({Failure::Kind::timeout,
            cat(name(rank), " gave up on ", call, " after ", timeout_, " s waiting for ", laggards(sequence),
                ".\nAll ranks must make the same calls in the same order. If one is only slow, raise ACCEL_TIMEOUT.")});
    } else if (!failed_ && time_ >= next_notice_) {
      next_notice_ = time_ + notice_interval(timeout_) / 2;
      notice(name(rank), " has waited ", seconds, " s in ", call, " for ", laggards(sequence), '.');
    }
  }

  /// A silent rank explains everything. Otherwise blame those furthest behind: the rest may be waiting for them too.
  [[nodiscard]] std::string laggards(std::uint64_t sequence) const {
    std::vector<int> ranks = select([this](const Member& member) { return silent(member); });
    const bool frozen = !ranks.empty();
    std::uint64_t fewest = sequence - 1;
    for (const Member& member : members_) fewest = std::min(fewest, member.calls);
    if (!frozen) ranks = select([fewest](const Member& member) { return member.calls == fewest; });
    if (ranks.empty()) return "a device or the network: every rank has made the call";
    const Member& first = members_[static_cast<std::size_t>(ranks[0])];
    return cat(numbered("rank", ranks), " (on ", first.host.name, frozen ? ", not responding" : ", alive",
               ", last seen in or after ", first.last_call, ')');
  }

  void see_off(std::size_t rank) {
    Member& member = members_[rank];
    member.left = true;
    // The others need only the lowest count, and to know that the hub may soon go.
    if (rank == 0 || member.calls < fewest_calls_) tell_all(Message(MessageType::left, rank, member.calls));
    fewest_calls_ = std::min(fewest_calls_, member.calls);
    if (!select([](const Member& other) { return !other.left; }).empty()) return;
    const auto ahead = select([this](const Member& other) { return other.calls > fewest_calls_; });
    if (ahead.empty()) return members_[0].connection.queue(Message(MessageType::finished));
    const auto behind = select([this](const Member& other) { return other.calls == fewest_calls_; });
    fail({Failure::Kind::mismatch, cat(numbered("rank", behind), " finished without making ",
                                       members_[static_cast<std::size_t>(ahead[0])].last_call, ", which rank ",
                                       ahead[0], " made. All ranks must make the same calls.")});
  }

  void beat() {
    tell_all(Message(MessageType::beat, process_.space, process_.pid));
    for (std::size_t rank = 0; rank < members_.size(); ++rank) {
      const Member& member = members_[rank];
      if (!silent(member) || time_ - member.heard <= timeout_) continue;
      fail({Failure::Kind::timeout, cat(name(rank), " has not responded for ", timeout_,
                                        " s: it is frozen, or the network is cut. It was last seen in or after ",
                                        member.last_call, ". If it is in a debugger, raise ACCEL_TIMEOUT.")});
    }
  }

  /// One responsive rank on each host is asked to print the failure, so that every host's log has it once.
  void fail(const Failure& failure) {
    if (std::exchange(failed_, true)) return;
    std::vector<std::string> covered;
    for (Member& member : members_) {
      const bool prints = member.connection.open() && !silent(member) && (!member.left || &member == members_.data()) &&
                          std::find(covered.begin(), covered.end(), member.host.id) == covered.end();
      if (prints) covered.push_back(member.host.id);
      Message message = failure.message();
      message.add(prints);
      member.connection.send(message);
    }
  }

  void tell_all(const Message& message) {
    for (Member& member : members_) member.connection.queue(message);
  }

  [[nodiscard]] bool silent(const Member& member) const {
    return !member.left && time_ - member.heard > std::clamp(timeout_ / 2, missed_heartbeats, 3.0);
  }

  template <class Predicate>
  [[nodiscard]] std::vector<int> select(const Predicate& wanted) const {
    std::vector<int> ranks;
    for (std::size_t rank = 0; rank < members_.size(); ++rank) {
      if (wanted(members_[rank])) ranks.push_back(static_cast<int>(rank));
    }
    return ranks;
  }

  [[nodiscard]] std::string name(std::size_t rank) const {
    return cat("rank ", rank, " of ", members_.size(), " on ", members_[rank].host.name);
  }

  std::vector<Member> members_;
  std::vector<OpenCall> open_calls_;  // By sequence.
  double timeout_;
  std::function<std::string()> main_call_;
  ProcessId process_;
  Stopwatch clock_;
  double time_ = 0;
  double next_notice_ = 0;
  std::uint64_t fewest_calls_ = std::numeric_limits<std::uint64_t>::max();
  bool failed_ = false;
};

}  // namespace accel::detail
