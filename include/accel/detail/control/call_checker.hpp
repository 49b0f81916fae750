/// @file
/// The coordinator's record of every group and sequence. It finds ranks that disagree, and ranks that are behind.
///
/// Ranks report a count and a rolling hash with each heartbeat, so their traffic does not depend on the rate of calls.
/// Hashes are compared at the lowest count, which the ranks that are ahead are asked for. Only when two differ do those
/// two ranks send their calls as text.
#pragma once

#include <accel/detail/base/sort.hpp>
#include <accel/detail/control/protocol.hpp>
#include <accel/detail/net/failure.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace accel::detail {

class CallChecker {
 public:
  using Send = std::function<void(int rank, const Message&)>;
  using Fail = std::function<void(const Failure&)>;

  CallChecker(int ranks, Send send, Fail fail) : send_(std::move(send)), fail_(std::move(fail)), ranks_(ranks) {
    for (int rank = 0; rank < ranks; ++rank)
      open(rank, 0, static_cast<std::size_t>(rank), static_cast<std::size_t>(ranks));
  }

  /// Throws a JobError for a message that makes no sense.
  void handle(int rank, Message& message) {
    switch (message.type()) {
      case MessageType::open: {
        const std::array<std::uint64_t, 3> fields{message.number(), message.number(), message.number()};
        return open(rank, fields[0], fields[1], fields[2]);
      }
      case MessageType::close: return close(rank, message);
      case MessageType::progress:
        while (!message.at_end()) advance(rank, Position::read(message));
        return;
      case MessageType::confirm: return confirm(rank, Position::read(message));
      case MessageType::history: (void)read_history(rank, message); return conclude_diagnosis();
      case MessageType::text: return share_text(rank, message);
      default: throw JobError("a message of an unknown type");
    }
  }

  /// Compares the sequences in which all ranks have moved. Call it once for each heartbeat.
  void compare_all() {
    for (auto& [id, sequence] : sequences_) compare(id, sequence);
  }

  [[nodiscard]] bool has_left(int rank) const { return groups_.at(0).members[static_cast<std::size_t>(rank)].closed; }
  [[nodiscard]] bool all_have_left() const { return groups_.at(0).open == 0; }

  /// Whether any rank has made a sub-group or sent a message, so that ranks may go on without rank 0.
  [[nodiscard]] bool has_independent_ranks() const noexcept { return has_independent_ranks_; }

  /// The ranks that are furthest behind `rank`: in `first` if there are any, or else in another of its sequences.
  [[nodiscard]] std::vector<int> awaited_by(int rank, const SequenceId& first) const {
    std::vector<int> found;
    for (const auto& [id, sequence] : sequences_) {
      const std::uint64_t fewest = sequence.fewest_calls();
      const auto is_ahead = [&](const Participant& one) { return one.member->rank == rank && one.calls > fewest; };
      if ((id != first && !found.empty()) || std::none_of(sequence.all.begin(), sequence.all.end(), is_ahead)) continue;
      found = sequence.ranks_at(fewest);
    }
    return found;
  }

 private:
  struct PastCall {
    Position position;
    std::string description;
  };

  struct Member {
    int rank = -1;  ///< In the job. It is not known before the member has opened the group.
    bool closed = false;
    std::optional<std::vector<PastCall>> history = {};  ///< Newest first. Sent on closing, or for a mismatch.

    [[nodiscard]] const PastCall* find(const SequenceId& id, std::uint64_t number) const {
      for (const PastCall& call : *history) {
        if (call.position.sequence == id && call.position.calls == number) return &call;
      }
      return nullptr;
    }
  };

  struct Group {
    std::vector<Member> members;
    std::size_t open = 0;
  };

  struct Participant {
    const Member* member;
    std::uint64_t calls = 0;
    std::uint64_t hash = unknown_hash;
    std::optional<std::uint64_t> probed_hash = {};
    std::uint64_t confirming = 0;  ///< The call that it waits to have compared, or 0.
    std::optional<std::string> text = {};
  };

  struct Sequence {
    std::vector<Participant> all;
    std::uint64_t compared = 0;
    std::uint64_t probed = 0;  ///< Above `compared` while answers are missing.
    std::size_t unanswered = 0;
    std::size_t confirming = 0;
    std::size_t texts = 0;
    std::uint64_t first_departure = UINT64_MAX;

    [[nodiscard]] std::uint64_t fewest_calls() const {
      std::uint64_t fewest = UINT64_MAX;
      for (const Participant& one : all) fewest = std::min(fewest, one.calls);
      return fewest;
    }

    [[nodiscard]] std::vector<int> ranks_at(std::uint64_t calls) const {
      std::vector<int> ranks;
      for (const Participant& one : all) {
        if (one.calls == calls && one.member->rank >= 0) ranks.push_back(one.member->rank);
      }
      sort(ranks);
      return ranks;
    }
  };

  struct Mismatch {
    Position at;
    std::array<const Member*, 2> members;
  };

  static void expect(bool holds) {
    if (!holds) throw JobError("a message about a group that its sender is not in");
  }

  void open(int rank, std::uint64_t id, std::size_t place, std::size_t size) {
    expect(place < size && std::cmp_less_equal(size, ranks_));
    Group& group = groups_[id];
    if (group.members.empty()) group.members.resize(group.open = size);
    expect(group.members.size() == size && group.members[place].rank < 0);
    group.members[place].rank = rank;
    has_independent_ranks_ = has_independent_ranks_ || id != 0;
  }

  std::pair<Group&, std::size_t> place_of(int rank, std::uint64_t id) {
    const auto group = groups_.find(id);
    expect(group != groups_.end());
    const std::vector<Member>& members = group->second.members;
    std::size_t place = id == 0 ? static_cast<std::size_t>(rank) : 0;
    while (place < members.size() && members[place].rank != rank) ++place;
    expect(place < members.size());
    return {group->second, place};
  }

  /// A sequence is made when it is first heard of.
  std::pair<Sequence&, Participant&> find(int rank, const SequenceId& id) {
    const auto [group, place] = place_of(rank, id.group);
    const auto from = static_cast<std::size_t>(id.from);
    const auto to = static_cast<std::size_t>(id.to);
    expect(!id.is_pair() || (std::max(from, to) < group.members.size() && (place == from) != (place == to)));
    Sequence& sequence = sequences_[id];
    if (sequence.all.empty()) {
      has_independent_ranks_ = has_independent_ranks_ || id.is_pair();
      if (id.is_pair()) sequence.all = {{&group.members[from]}, {&group.members[to]}};
      for (std::size_t i = 0; i < group.members.size() && !id.is_pair(); ++i)
        sequence.all.push_back({&group.members[i]});
      for (const Participant& one : sequence.all) announce_departure(id, sequence, one);
    }
    return {sequence, sequence.all[!id.is_pair() ? place : place == from ? 0 : 1]};
  }

  void advance(int rank, const Position& position) {
    const auto [sequence, one] = find(rank, position.sequence);
    if (position.calls > one.calls) {
      one.calls = position.calls;
      one.hash = position.hash;
    } else if (position.calls == sequence.probed && !one.probed_hash) {
      answer(position.sequence, sequence, one, position.hash);
    }
    if (sequence.confirming > 0) compare(position.sequence, sequence);
  }

  void confirm(int rank, const Position& position) {
    const auto [sequence, one] = find(rank, position.sequence);
    if (std::exchange(one.confirming, position.calls) == 0) ++sequence.confirming;
    release_confirmed(sequence);
    compare(position.sequence, sequence);
  }

  /// Begins a comparison at the newest call that all have made, unless one is under way.
  void compare(const SequenceId& id, Sequence& sequence) {
    const std::uint64_t common = sequence.fewest_calls();
    if (mismatch_ || sequence.unanswered > 0 || common <= sequence.compared) return;
    sequence.probed = common;
    sequence.unanswered = sequence.all.size();
    for (Participant& one : sequence.all) one.probed_hash.reset();
    for (Participant& one : sequence.all) {
      if (one.calls == common || one.member->closed) {
        answer_for(id, sequence, one);
      } else {
        send_(one.member->rank, Position{id, common}.message(MessageType::probe));
      }
    }
  }

  /// For a rank that need not be asked, or no longer can be.
  void answer_for(const SequenceId& id, Sequence& sequence, Participant& one) {
    if (one.calls == sequence.probed) return answer(id, sequence, one, one.hash);
    const PastCall* call = one.member->find(id, sequence.probed);
    answer(id, sequence, one, call != nullptr ? call->position.hash : unknown_hash);
  }

  /// Records one rank's hash. An unknown one is skipped: hashes are rolling, so a later comparison covers it.
  void answer(const SequenceId& id, Sequence& sequence, Participant& one, std::uint64_t hash) {
    one.probed_hash = hash;
    if (--sequence.unanswered > 0 || mismatch_) return;
    const Participant* first = nullptr;
    for (const Participant& other : sequence.all) {
      if (other.probed_hash == unknown_hash) continue;
      if (first == nullptr) first = &other;
      if (other.probed_hash != first->probed_hash)
        return begin_diagnosis({{id, sequence.probed}, {first->member, other.member}});
    }
    sequence.compared = sequence.probed;
    release_confirmed(sequence);
  }

  void release_confirmed(Sequence& sequence) {
    for (Participant& one : sequence.all) {
      if (one.confirming == 0 || one.confirming > sequence.compared) continue;
      send_(one.member->rank, Message(MessageType::confirm));
      one.confirming = 0;
      --sequence.confirming;
    }
  }

  void begin_diagnosis(const Mismatch& mismatch) {
    mismatch_ = mismatch;
    for (const Member* member : mismatch.members) {
      if (!member->history) send_(member->rank, Message(MessageType::history, mismatch.at.sequence.group));
    }
    conclude_diagnosis();
  }

  /// Once both histories are there, fails the job with the first call in which they differ.
  void conclude_diagnosis() {
    if (!mismatch_ || !mismatch_->members[0]->history || !mismatch_->members[1]->history) return;
    const auto& [at, members] = *mismatch_;
    std::string calls =
        cat(", number ", at.calls, " or an earlier one of ranks ", members[0]->rank, " and ", members[1]->rank, '.');
    for (std::uint64_t number = at.calls; number > 0; --number) {
      const PastCall* first = members[0]->find(at.sequence, number);
      const PastCall* second = members[1]->find(at.sequence, number);
      if (first != nullptr && second != nullptr && first->position.hash == second->position.hash) break;
      const bool forgotten = first == nullptr || second == nullptr;
      if (forgotten && number < at.calls) calls += "\nThey may have disagreed earlier too.";
      if (forgotten) break;
      calls = cat(".\n  rank ", members[0]->rank, ": ", first->description, "\n  rank ", members[1]->rank, ": ",
                  second->description);
    }
    fail_({Failure::Kind::mismatch,
           at.sequence.is_pair()
               ? cat("ranks disagree about a message", calls, "\nA send and its receive need equal counts and types, ",
                     "and the same place among the two ranks' other calls.")
               : cat("ranks disagree about a collective", calls,
                     "\nAll ranks must make the same calls in the same order, with equal counts and types.")});
  }

  /// Returns the id of the group.
  std::uint64_t read_history(int rank, Message& message) {
    const std::uint64_t id = message.number();
    const auto [group, place] = place_of(rank, id);
    std::vector<PastCall> calls;
    while (!message.at_end()) calls.push_back({Position::read(message), message.text()});
    auto& history = group.members[place].history;
    if (!history) history = std::move(calls);
    return id;
  }

  void close(int rank, Message& message) {
    const std::uint64_t closed = read_history(rank, message);
    const auto [group, place] = place_of(rank, closed);
    Member& member = group.members[place];
    expect(!std::exchange(member.closed, true));
    --group.open;
    const auto first = sequences_.lower_bound({closed});
    auto last = first;
    for (; last != sequences_.end() && last->first.group == closed; ++last) {
      auto& [id, sequence] = *last;
      for (Participant& one : sequence.all) {
        if (one.member != &member) continue;
        if (sequence.unanswered > 0 && !one.probed_hash) answer_for(id, sequence, one);
        announce_departure(id, sequence, one);
      }
      if (group.open == 0) check_ending(id, sequence);
    }
    conclude_diagnosis();
    if (group.open > 0 || closed == 0 || mismatch_) return;
    sequences_.erase(first, last);
    groups_.erase(closed);
  }

  /// Announces that a rank has left, if it made the fewest calls so far or is rank 0.
  void announce_departure(const SequenceId& id, Sequence& sequence, const Participant& one) {
    const bool is_main = id == SequenceId{} && one.member->rank == 0;
    if (!one.member->closed || (one.calls >= sequence.first_departure && !is_main)) return;
    sequence.first_departure = std::min(sequence.first_departure, one.calls);
    Message message = Position{id, one.calls, one.hash}.message(MessageType::departed);
    message.add(one.member->rank);
    for (const Participant& other : sequence.all) {
      if (other.member->rank >= 0) send_(other.member->rank, message);
    }
  }

  void check_ending(const SequenceId& id, Sequence& sequence) {
    compare(id, sequence);
    const std::uint64_t fewest = sequence.fewest_calls();
    for (const Participant& one : sequence.all) {
      if (one.calls == fewest || mismatch_) continue;
      const PastCall* call = one.member->find(id, fewest + 1);
      fail_({Failure::Kind::mismatch,
             cat(numbered("rank", sequence.ranks_at(fewest)), " finished without making ",
                 call != nullptr ? call->description : cat("call #", fewest + 1), ", which rank ", one.member->rank,
                 " made. All ranks must make the same calls.")});
    }
  }

  void share_text(int rank, Message& message) {
    const SequenceId id = read_sequence(message);
    const auto [sequence, one] = find(rank, id);
    if (!std::exchange(one.text, message.text())) ++sequence.texts;
    if (sequence.texts < sequence.all.size()) return;
    sequence.texts = 0;
    Message texts(MessageType::text);
    add_sequence(texts, id);
    for (Participant& other : sequence.all) texts.add(*std::exchange(other.text, std::nullopt));
    for (const Participant& other : sequence.all) send_(other.member->rank, texts);
  }

  Send send_;
  Fail fail_;
  int ranks_;
  std::map<std::uint64_t, Group> groups_;
  std::map<SequenceId, Sequence> sequences_;
  std::optional<Mismatch> mismatch_;
  bool has_independent_ranks_ = false;
};

}  // namespace accel::detail
