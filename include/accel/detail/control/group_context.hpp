/// @file
/// A group as the control channel knows it: its ranks, and its sequences of calls. Ranks are numbered within the group.
/// A rank's groups share its Job, and with it the first failure.
#pragma once

#include <accel/detail/base/sort.hpp>
#include <accel/detail/control/deadline.hpp>
#include <accel/detail/control/job.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace accel::detail {

class GroupContext {
 public:
  /// The group of all ranks.
  explicit GroupContext(std::shared_ptr<Job> job) : job_(std::move(job)), world_(job_->world()) {}

  /// A sub-group of these ranks of the job, which all give the same `id`.
  GroupContext(std::shared_ptr<Job> job, std::uint64_t id, std::vector<int> ranks)
      : job_(std::move(job)), id_(id), job_ranks_(std::move(ranks)) {
    const auto place = std::find(job_ranks_.begin(), job_ranks_.end(), job_->world().rank) - job_ranks_.begin();
    world_ =
        world_of(static_cast<int>(place), job_ranks_.size(), [this](int rank) -> const Host& { return host(rank); });
    job_->calls().open(id_, name());
    job_->send(Message(MessageType::open, id_, world_.rank, world_.size));
  }

  GroupContext(const GroupContext&) = delete;
  GroupContext& operator=(const GroupContext&) = delete;

  ~GroupContext() {
    if (!is_world()) leave();
  }

  [[nodiscard]] Job& job() const noexcept { return *job_; }
  [[nodiscard]] const std::shared_ptr<Job>& shared_job() const noexcept { return job_; }
  [[nodiscard]] const World& world() const noexcept { return world_; }
  [[nodiscard]] bool is_world() const noexcept { return id_ == 0; }
  [[nodiscard]] int job_rank(int rank) const { return is_world() ? rank : job_ranks_[static_cast<std::size_t>(rank)]; }
  [[nodiscard]] const Host& host(int rank) const { return job_->host(job_rank(rank)); }
  [[nodiscard]] bool shares_host(int rank) const { return host(rank).id == host(world_.rank).id; }
  [[nodiscard]] int first_on_host() const {
    int rank = 0;
    while (!shares_host(rank)) ++rank;
    return rank;
  }
  [[nodiscard]] Position position() const noexcept { return collectives_->position(); }

  /// "rank 2 of 4", with which most messages start. They number ranks as the job does, in any group.
  [[nodiscard]] const std::string& who() const noexcept { return who_; }

  /// "ranks 0, 2", for these ranks of the group.
  [[nodiscard]] std::string name_ranks(std::vector<int> ranks) const {
    for (int& rank : ranks) rank = job_rank(rank);
    sort(ranks);
    return numbered("rank", ranks);
  }

  /// Call it where all ranks are known to be setting up the same object.
  [[nodiscard]] Owner new_owner(Owner::Kind kind) noexcept {
    return {.kind = kind, .number = ++owners_[static_cast<std::size_t>(kind)]};
  }

  /// How many calls this rank has made on other groups, and messages on any.
  [[nodiscard]] std::uint64_t calls_outside() const noexcept {
    return job_->calls().log().size() - position().calls - parts_of_collectives_;
  }

  /// Whether this rank has sent or received a message of the program's on this group.
  [[nodiscard]] bool has_messages() const noexcept { return has_messages_; }

  /// Numbers a collective. One thread at a time.
  void begin(Call& call) {
    job_->check();
    collectives_->append(call);
  }

  /// Numbers a send to `peer`, or a receive from it.
  void begin(Call& call, int peer, bool of_collective) {
    of_collective ? (void)++parts_of_collectives_ : (void)(has_messages_ = true);
    const bool sends = call.operation == Operation::send;
    auto& sequence = messages_[{peer, sends}];
    if (!sequence) sequence = job_->calls().sequence({id_, sends ? world_.rank : peer, sends ? peer : world_.rank});
    sequence->append(call, message_epoch_);
  }

  /// For a collective that is made of messages. NCCL would pair a message from before it with one of the collective's,
  /// so a send and its receive must lie on the same side of it.
  void separate_messages() noexcept { ++message_epoch_; }

  /// Returns when every rank of the call's sequence has made it alike. It costs a round trip to the coordinator.
  void confirm(const Call& call) {
    job_->send(Position::after(call).message(MessageType::confirm));
    for (Deadline deadline(*job_, call); !job_->take_answer(MessageType::confirm);) {
      const bool abandoned = !job_->has_coordinator();
      deadline.poll();
      if (abandoned) return;
    }
  }

  /// For a backend that has seen another rank make a different call. The coordinator has one error thrown at all.
  [[noreturn]] void report_mismatch(const Call& call) {
    confirm(call);
    job_->fail(cat("ranks are out of step in ", job_->calls().describe(call), '.'));
    job_->failure()->raise();
  }

  /// Gives every rank's text to all, by rank. For set-up: ids and addresses.
  std::vector<std::string> all_gather_text(std::string_view mine, const char* purpose) {
    Call call{.purpose = purpose};
    begin(call);
    return all_gather_text(mine, call);
  }

  /// The same without numbering a call, so that any one thread may do it, on a group that makes no other calls.
  std::vector<std::string> all_gather_text(std::string_view mine, const Call& waiting) {
    publish({id_}, mine);
    return collect({id_}, waiting);
  }

  /// The same between two ranks, in two halves, so that a rank can publish to all of its peers first.
  void publish_to(int peer, std::string_view mine) { publish(pair_with(peer), mine); }
  [[nodiscard]] std::string fetch_from(int peer, const Call& waiting) {
    return collect(pair_with(peer), waiting).at(peer < world_.rank ? 0 : 1);
  }

  /// Tells the others that this rank will make no more calls here.
  void leave() { job_->leave(id_); }

 private:
  [[nodiscard]] std::string name() const {
    constexpr std::size_t longest = 80;  // It is in every heartbeat.
    std::vector<int> ranks = job_ranks_;
    sort(ranks);
    std::string list = numbered("rank", ranks);
    if (list.size() > longest) list = cat(list.substr(0, list.rfind(',', longest)), " and more");
    return " in the group of " + list;
  }

  [[nodiscard]] SequenceId pair_with(int peer) const noexcept {
    return {id_, std::min(peer, world_.rank), std::max(peer, world_.rank)};
  }

  void publish(const SequenceId& sequence, std::string_view mine) {
    Message message(MessageType::text);
    add_sequence(message, sequence);
    message.add(mine);
    job_->send(message);
  }

  std::vector<std::string> collect(const SequenceId& sequence, const Call& waiting) {
    for (Deadline deadline(*job_, waiting);;) {
      const bool abandoned = !job_->has_coordinator();
      if (auto answer = job_->take_answer(MessageType::text, sequence)) {
        std::vector<std::string> texts;
        while (!answer->at_end()) texts.push_back(answer->text());
        return texts;
      }
      deadline.poll();
      if (abandoned) job_->fail("it needs rank 0 to connect it, and that has left. Keep rank 0 there with a barrier.");
    }
  }

  std::shared_ptr<Job> job_;
  std::uint64_t id_ = 0;
  std::vector<int> job_ranks_;  // Empty in the group of all ranks.
  World world_;
  std::string who_ = detail::who(job_->world());
  std::shared_ptr<CallSequence> collectives_ = job_->calls().sequence({id_});
  std::map<std::pair<int, bool>, std::shared_ptr<CallSequence>> messages_;  // By peer, and whether they are sends.
  std::uint64_t message_epoch_ = 0;
  std::uint64_t parts_of_collectives_ = 0;
  bool has_messages_ = false;
  std::array<std::uint32_t, 3> owners_{};
};

}  // namespace accel::detail
