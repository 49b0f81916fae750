/// @file
/// Lets ranks that make different numbers of passes, or generate for different lengths, still make the same gathers
/// and reductions of sharded units.
///
/// A model lists those collectives in a fixed order, and a sweep is a run of that list: one trip forward or backward
/// through its units. Every rank makes every call of a sweep, whether it needs that one or not. Between sweeps there is
/// a ballot, in which each rank names the call that it needs first, and the earliest wins. A rank that comes to any
/// other call of the group votes for nothing, and serves the others' sweeps until all have come there.
///
/// All that is here, but `in_use_`, `patient_` and how far the current sweep has come, is the same on every rank.
#pragma once

#include <accel/comm/backend.hpp>
#include <accel/detail/control/group_context.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace accel::detail {

template <Backend B>
class CollectiveExecutor;

class SweptModel {
 public:
  /// Makes the call at this place of the list.
  virtual void run(std::size_t place) = 0;
  [[nodiscard]] virtual std::size_t end_of_sweep(std::size_t place) const = 0;

 protected:
  ~SweptModel() = default;
};

/// One for each rank. A model goes by its number in the group.
template <Backend B>
class Sweeps {
 public:
  [[nodiscard]] bool has_models() const noexcept { return !models_.empty(); }

  [[nodiscard]] bool has_only(std::uint32_t number) const noexcept {
    return models_.size() == 1 && models_[0].number == number;
  }

  /// Whether this rank serves from within a call that has no deadline, so that its sweeps should have none.
  [[nodiscard]] bool is_patient() const noexcept { return patient_; }

  void add(CollectiveExecutor<B>& executor, std::uint32_t number, SweptModel& model) {
    const GroupContext& group = executor.context();
    require(models_.empty() || executor_ == &executor, group.who(), ": two models shard their gradients or weights ",
            "on different groups, whose ranks could each wait for the other. Put them on one group.");
    if (models_.empty()) all_said_last_ = in_use_ = false;
    executor_ = &executor;
    members_.assign(static_cast<std::size_t>(group.job().world().size), false);
    for (int rank = 0; rank < group.world().size; ++rank) members_[job_rank(group, rank)] = true;
    models_.push_back({number, &model});
  }

  /// Serves until no rank needs the model. Other ranks may keep it longer, but cannot use it. This rank has
  /// nothing left to do, so it has no deadline while they are alive.
  void leave(std::uint32_t number, const Where& where) {
    const Call next{
        .operation = Operation::barrier, .no_timeout = true, .purpose = "the end of a sharded model", .caller = where};
    const Patience patience(patient_, true);
    while (find(number) != nullptr) (void)(finish_sweep(), hold_ballot(number, false, next));
  }

  /// Alone, after a failure.
  void drop(std::uint32_t number) noexcept {
    if (running_ == find(number)) next_ = end_;
    std::erase_if(models_, [number](const Model& one) { return one.number == number; });
  }

  /// Call it when this rank uses a unit, so that it may have been, or may yet be, in need of the others.
  void note_use() noexcept { in_use_ = true; }

  /// Makes the call at `place`, or else comes nearer to it. With `last`, this rank will need nothing that is not later
  /// in the same sweep before the model's step ends.
  void approach(std::uint32_t number, std::size_t place, bool last, const Call& next) {
    require(find(number) != nullptr, executor_->context().who(), ": a unit was used after another rank had ",
            "destroyed its model, and that rank's shard with it. Keep the model until all ranks are done with it.");
    if (next_ == end_)
      return (void)hold_ballot(earliest - (std::int64_t{number} << 32U | to_signed(place)), last, next);
    const bool is_ahead = running_ == find(number) && next_ <= place && place < end_;
    run_until(is_ahead ? place + 1 : end_);
  }

  /// Serves until all ranks have come to `next`, a collective on `group`, or to the end of the step of model `ending`.
  void serve(const GroupContext& group, const Call& next, std::uint32_t ending = 0) {
    if (&group != &executor_->context()) {
      int shared = 0;
      for (int rank = 0; rank < group.world().size; ++rank) shared += members_[job_rank(group, rank)] ? 1 : 0;
      if (shared == 1) return;
      if (shared < executor_->context().world().size) return require_idle(next);
    }
    const Patience patience(patient_, next.no_timeout);
    const bool last = has_only(ending);
    // When all ranks have said `last`, the host need not wait for a ballot behind the step's newest work.
    do {
      finish_sweep();
    } while (!(last && all_said_last_) && !models_.empty() && hold_ballot(0, last, next));
    all_said_last_ = in_use_ = false;
  }

  /// For a message to or from this rank of `group`.
  void require_idle(const GroupContext& group, int peer, const Call& next) const {
    if (peer != group.world().rank && members_[job_rank(group, peer)]) require_idle(next);
  }

 private:
  /// The highest vote wins: a place in a model's list, then the number of a model that is being destroyed, then 0.
  static constexpr std::int64_t earliest = std::int64_t{1} << 62U;

  struct Model {
    std::uint32_t number;
    SweptModel* calls;
  };

  struct Patience {
    bool& flag;

    Patience(bool& patient, bool value) noexcept : flag(patient = value) {}
    Patience(const Patience&) = delete;
    Patience& operator=(const Patience&) = delete;
    ~Patience() { flag = false; }
  };

  static std::int64_t to_signed(std::size_t value) noexcept { return static_cast<std::int64_t>(value); }
  static std::size_t job_rank(const GroupContext& group, int rank) {
    return static_cast<std::size_t>(group.job_rank(rank));
  }

  [[nodiscard]] SweptModel* find(std::uint32_t number) const noexcept {
    for (const Model& one : models_) {
      if (one.number == number) return one.calls;
    }
    return nullptr;
  }

  /// A rank that waits for only some of the group cannot serve.
  void require_idle(const Call& next) const {
    require(!in_use_, executor_->context().who(), ": ", name_of(next.operation), " at ", next.caller.where,
            " is among only some ranks of a sharded model, and the others may still need their shards. ",
            "After using units, first end the step, or call barrier() on the model's group.");
  }

  void run_until(std::size_t end) {
    while (next_ < end) running_->run(next_++);
  }
  void finish_sweep() { run_until(end_); }

  /// Returns whether any rank wanted anything.
  bool hold_ballot(std::int64_t wish, bool last, const Call& next) {
    std::array<std::int64_t, 2> votes{wish, last ? 0 : 1};
    executor_->vote(votes, next);
    all_said_last_ = votes[1] == 0 && models_.size() == 1;
    if (votes[0] <= UINT32_MAX) {
      drop(static_cast<std::uint32_t>(votes[0]));
      return votes[0] != 0;
    }
    const auto winner = static_cast<std::uint64_t>(earliest - votes[0]);
    running_ = find(static_cast<std::uint32_t>(winner >> 32U));
    require(running_ != nullptr, executor_->context().who(), ": another rank needs a sharded model that an ",
            "exception has destroyed here. Let the exception end the job, or throw it on all ranks at the same place.");
    next_ = winner & UINT32_MAX;
    end_ = running_->end_of_sweep(next_);
    return true;
  }

  CollectiveExecutor<B>* executor_ = nullptr;  // Of the models' group.
  std::vector<bool> members_;                  // By rank in the job.
  std::vector<Model> models_;
  SweptModel* running_ = nullptr;
  std::size_t next_ = 0;
  std::size_t end_ = 0;
  bool all_said_last_ = false;
  bool in_use_ = false;
  bool patient_ = false;
};

}  // namespace accel::detail
