/// @file
/// A model's place in its group's OverlapWindow, and whether this rank sends its full buckets before the step ends.
///
/// The window orders buckets against the group's own collectives. Calls on other groups and messages are not made by
/// all ranks, so they cannot close it. A rank that may make such a call keeps its buckets until the step ends, unless
/// the program has promised that none comes between. Beside a model with sharded gradients it always keeps them, as
/// that model's ballots would close the window in every step.
#pragma once

#include <accel/detail/comm/executor.hpp>

#include <algorithm>
#include <cstdint>
#include <optional>

namespace accel::detail {

template <Backend B>
class EarlySending {
 public:
  /// A single bucket is full only when there is nothing left to overlap.
  EarlySending(ProcessGroup<B>& group, const Owner& model, BucketSender& sender, std::size_t buckets, bool always)
      : window_(group.executor().window()),
        context_(group.executor().context()),
        streams_(group.executor().streams()),
        model_(model),
        always_(always) {
    window_.add(model, sender, buckets > 1 && group.size() > 1);
  }
  EarlySending(const EarlySending&) = delete;
  EarlySending& operator=(const EarlySending&) = delete;
  ~EarlySending() { window_.remove(model_); }

  /// Call it when a bucket is full.
  [[nodiscard]] bool may_send() {
    if (streams_.has_sweeps()) return false;
    if (always_ && !outside_at_first_) outside_at_first_ = context_.calls_outside();
    if (context_.world().size == 1) return true;
    const bool safe = always_ || (streams_.groups() == 1 && !context_.has_messages());
    return safe && window_.is_open_for(model_);
  }

  /// Call it before the step's end. A broken promise shows in the first step, and not only when a rank has no batch.
  void check_promise() const {
    require(!outside_at_first_ || outside_at_first_ == context_.calls_outside(), context_.who(),
            ": a message or a call on another group came after a gradient bucket was full, and before the step's end. ",
            "Move it, or turn always_overlap off.");
  }

  /// Call it when the last pass has marked every gradient.
  void complete() {
    if (!complete_at_) complete_at_ = window_.calls();
  }

  /// This rank's delay in the step that is ending.
  [[nodiscard]] unsigned delay() const {
    constexpr std::uint64_t longest = 1U << 24U;
    return static_cast<unsigned>(std::min(window_.since_last_step(complete_at_.value_or(window_.calls())), longest));
  }

  /// `delay` is the largest of all ranks' in an earlier step.
  void end_step(std::optional<unsigned> delay) {
    outside_at_first_ = complete_at_ = std::nullopt;
    if (delay) window_.learn(model_, *delay);
    window_.end_step(model_);
  }

 private:
  OverlapWindow& window_;
  const GroupContext& context_;
  const Streams<B>& streams_;
  Owner model_;
  bool always_;
  std::optional<std::uint64_t> outside_at_first_;  // Their count when this step's first bucket was full.
  std::optional<std::uint64_t> complete_at_;
};

}  // namespace accel::detail
