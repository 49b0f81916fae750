/// @file
/// A model's place in its group's OverlapWindow, and whether this rank sends its full buckets before the step ends.
///
/// The window orders buckets against the group's own collectives. Calls on other groups and messages are not made by
/// all ranks, so they cannot close it. A rank that has made one while its buckets could have been under way sends
/// none early again, and a rank that makes any tries that out for a step first.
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
  EarlySending(ProcessGroup<B>& group, const Owner& model, BucketSender& sender, std::size_t buckets)
      : window_(group.executor().window()), context_(group.executor().context()), model_(model) {
    window_.add(model, sender, buckets > 1 && group.size() > 1);
  }
  EarlySending(const EarlySending&) = delete;
  EarlySending& operator=(const EarlySending&) = delete;
  ~EarlySending() { window_.remove(model_); }

  /// Call it when a bucket is full.
  [[nodiscard]] bool may_send() {
    if (context_.world().size == 1) return true;
    if (!outside_at_first_) outside_at_first_ = context_.calls_outside();
    const bool safe = outside_calls_ == Outside::untried ? outside_at_first_ == 0 : outside_calls_ == Outside::apart;
    return safe && window_.is_open_for(model_);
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
    if (outside_at_first_ && outside_calls_ != Outside::among_buckets) {
      outside_calls_ = outside_at_first_ == context_.calls_outside() ? Outside::apart : Outside::among_buckets;
    }
    outside_at_first_ = complete_at_ = std::nullopt;
    if (delay) window_.learn(model_, *delay);
    window_.end_step(model_);
  }

 private:
  enum class Outside : std::uint8_t { untried, apart, among_buckets };

  OverlapWindow& window_;
  const GroupContext& context_;
  Owner model_;
  Outside outside_calls_ = Outside::untried;
  std::optional<std::uint64_t> outside_at_first_;  // Their count when this step's first bucket was full.
  std::optional<std::uint64_t> complete_at_;
};

}  // namespace accel::detail
