/// @file
/// A rank's groups, its sequences of calls in them, and what it has told the coordinator of each.
/// Only `CallSequence::append` is on the hot path, and it takes no lock.
#pragma once

#include <accel/detail/control/call_log.hpp>
#include <accel/detail/control/protocol.hpp>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace accel::detail {

/// A count of calls and a rolling hash of their signatures. One thread appends, and any may read.
class CallSequence {
 public:
  CallSequence(const SequenceId& id, CallLog& log) noexcept : id_(id), log_(log) {
    hashes_[0] = mix(mix(id.group, static_cast<std::uint64_t>(id.from)), static_cast<std::uint64_t>(id.to));
  }

  /// Numbers `call`. Ranks must agree on `salt` as on the call itself.
  [[gnu::always_inline]] void append(Call& call, std::uint64_t salt = 0) noexcept {
    const std::uint64_t calls = calls_.load(std::memory_order_relaxed);
    call.sequence = id_;
    call.number = calls + 1;
    // Cheaper than `mix`, and a bijection too, so two sequences that have differed stay apart.
    const std::uint64_t sum = hashes_[calls % 2].load(std::memory_order_relaxed) + call.signature() + mix(salt);
    call.hash = (sum ^ sum >> 32U) * golden_ratio;
    log_.add(call);
    hashes_[call.number % 2].store(call.hash, std::memory_order_release);
    calls_.store(call.number, std::memory_order_release);
  }

  [[nodiscard]] Position position() const noexcept {
    for (;;) {
      const std::uint64_t calls = calls_.load(std::memory_order_acquire);
      const std::uint64_t hash = hashes_[calls % 2].load(std::memory_order_acquire);
      if (calls == calls_.load(std::memory_order_acquire)) return {id_, calls, hash};
    }
  }

 private:
  SequenceId id_;
  CallLog& log_;
  std::atomic<std::uint64_t> calls_ = 0;
  std::array<std::atomic<std::uint64_t>, 2> hashes_{};  // By the parity of the count, so a reader gets a matching pair.
};

/// A rank that has left a sequence.
struct Departure {
  Position position;
  int rank = 0;
};

class CallRegistry {
 public:
  [[nodiscard]] const CallLog& log() const noexcept { return log_; }

  /// `name` follows each of the group's calls in messages.
  void open(std::uint64_t group, std::string name) {
    const std::lock_guard lock(mutex_);
    names_[group] = std::move(name);
  }

  [[nodiscard]] bool is_open(std::uint64_t group) const {
    const std::lock_guard lock(mutex_);
    return names_.contains(group);
  }

  /// Nothing more is reported of the group.
  void close(std::uint64_t group) {
    const std::lock_guard lock(mutex_);
    names_.erase(group);
    std::erase_if(sequences_, [group](const auto& entry) { return entry.first.group == group; });
    std::erase_if(departures_, [group](const Departure& one) { return one.position.sequence.group == group; });
  }

  [[nodiscard]] std::shared_ptr<CallSequence> sequence(const SequenceId& id) {
    const std::lock_guard lock(mutex_);
    auto& calls = sequences_[id].calls;
    if (!calls) calls = std::make_shared<CallSequence>(id, log_);
    return calls;
  }

  /// Describes the call as it was logged, since a backend may have changed its copy's type or count.
  [[nodiscard]] std::string describe(const Call& call) const {
    return with_group(log_.find(call.sequence, call.number).value_or(call));
  }

  /// The positions of the sequences that have moved since they were last reported. Those of pairs take turns, at most
  /// `limit` at a time.
  [[nodiscard]] Message progress(std::size_t limit = SIZE_MAX) {
    const std::lock_guard lock(mutex_);
    Message message(MessageType::progress);
    auto next = sequences_.upper_bound(last_reported_);
    for (std::size_t left = sequences_.size(); left > 0; --left, ++next) {
      if (next == sequences_.end()) next = sequences_.begin();
      const bool is_pair = next->first.is_pair();
      if (is_pair && limit == 0) continue;
      const Position position = next->second.calls->position();
      if (std::exchange(next->second.reported, position.calls) == position.calls) continue;
      position.add_to(message);
      if (!is_pair) continue;
      last_reported_ = next->first;
      --limit;
    }
    return message;
  }

  [[nodiscard]] std::uint64_t hash_after(const Position& wanted) const noexcept {
    const auto call = log_.find(wanted.sequence, wanted.calls);
    return call ? call->hash : unknown_hash;
  }

  /// A message with the group's newest calls, at most `limit` of them.
  [[nodiscard]] Message history(MessageType type, std::uint64_t group, std::size_t limit = CallLog::capacity) const {
    Message message(type, group);
    log_.visit_backwards([&](const Call& call) {
      if (call.sequence.group != group) return true;
      Position::after(call).add_to(message);
      message.add(with_group(call));
      return --limit > 0;
    });
    return message;
  }

  /// The reply to the coordinator's probe or request for a history. A closed group's were sent when it closed.
  [[nodiscard]] std::optional<Message> answer(Message& question) const {
    if (question.type() == MessageType::probe) {
      Position position = Position::read(question);
      position.hash = hash_after(position);
      if (is_open(position.sequence.group)) return position.message(MessageType::progress);
    } else if (question.type() == MessageType::history) {
      if (const std::uint64_t group = question.number(); is_open(group)) return history(MessageType::history, group);
    }
    return std::nullopt;
  }

  void note(const Departure& departure) {
    const std::lock_guard lock(mutex_);
    if (names_.contains(departure.position.sequence.group)) departures_.push_back(departure);
  }

  /// A rank that has left before a call which this one has made.
  [[nodiscard]] std::optional<Departure> missed_rank() const {
    const std::lock_guard lock(mutex_);
    for (auto one = departures_.rbegin(); one != departures_.rend(); ++one) {
      const auto mine = sequences_.find(one->position.sequence);
      if (mine != sequences_.end() && mine->second.calls->position().calls > one->position.calls) return *one;
    }
    return std::nullopt;
  }

 private:
  struct Entry {
    std::shared_ptr<CallSequence> calls;
    std::uint64_t reported = 0;
  };

  [[nodiscard]] std::string with_group(const Call& call) const {
    const std::lock_guard lock(mutex_);
    const auto name = names_.find(call.sequence.group);
    return cat(call.describe(), name != names_.end()       ? name->second
                                : call.sequence.group != 0 ? " in a sub-group"
                                                           : "");
  }

  CallLog log_;
  mutable std::mutex mutex_;  // Guards the rest.
  std::map<std::uint64_t, std::string> names_{{0, ""}};
  std::map<SequenceId, Entry> sequences_;
  std::vector<Departure> departures_;
  SequenceId last_reported_;
};

}  // namespace accel::detail
