/// @file
/// When a rank may send gradient buckets before its step ends, so that all ranks still launch their calls in one order.
///
/// Ranks differ in their passes, and in nothing else: all make the same other calls. So the window is a place among
/// those calls. It opens, for one model, a number of calls after the last step ended. Whoever enters it first takes
/// part in a ballot with a 1. A rank that comes to another call instead takes part with a 0, and reads the result: if
/// any rank has entered, all catch up on that model's buckets before the call. The model and the number are guessed
/// from the earlier steps. A wrong guess costs overlap or a ballot, and never changes a result.
///
/// All that is here, but `entered_` and the senders, is the same on every rank.
#pragma once

#include <accel/detail/control/call.hpp>

#include <algorithm>
#include <cstdint>
#include <vector>

namespace accel::detail {

class BucketSender {
 public:
  /// A collective call, which sends all buckets so that `next` can follow them.
  virtual void catch_up(const Call& next) = 0;

 protected:
  ~BucketSender() = default;
};

class OverlapWindow {
 public:
  /// Gives the window to a new model. One without `overlaps` sends nothing early, and needs no ballots.
  void add(const Owner& model, BucketSender& sender, bool overlaps) {
    models_.resize(model.number + 1);
    models_[model.number] = {&sender, overlaps, model.number};
    give_to(model.number);
  }

  /// Ranks may destroy a model at different times, so this changes nothing that they share.
  void remove(const Owner& model) noexcept { models_[model.number].sender = nullptr; }

  /// Counts the call, unless it is a part of the holder's step. Returns whether other ranks may have entered before it.
  [[nodiscard]] bool closes_at(const Call& call) noexcept {
    if (call.caller.owner.in_step && call.caller.owner.number == holder_) return false;
    return ++calls_ > opens_after_ && open_;
  }

  /// After a ballot that no rank had entered. A long run of calls, such as an evaluation, soon pays no more.
  void stay_open() noexcept { open_ = ++ballots_ < most_ballots; }

  /// After one that some rank had. Returns who must catch up, or null if this rank has destroyed that model.
  [[nodiscard]] BucketSender* close() noexcept {
    open_ = false;
    return models_[holder_].sender;
  }

  [[nodiscard]] Owner holder() const noexcept { return {Owner::Kind::model, true, holder_}; }
  [[nodiscard]] bool is_open_for(const Owner& model) const noexcept {
    return model.number == holder_ && open_ && calls_ >= opens_after_;
  }
  [[nodiscard]] bool entered() const noexcept { return entered_; }
  void enter() noexcept { entered_ = true; }

  /// The group's calls so far, and those of them that came after the last step of any model.
  [[nodiscard]] std::uint64_t calls() const noexcept { return calls_; }
  [[nodiscard]] std::uint64_t since_last_step(std::uint64_t calls) const noexcept {
    return std::max(calls, step_ended_at_) - step_ended_at_;
  }

  /// `delay` is how many calls had come, in one of its steps, when all ranks had all of their gradients. The smaller
  /// of the last two counts, so that an occasional log line or evaluation delays nothing.
  void learn(const Owner& model, std::uint64_t delay) noexcept {
    Model& one = models_[model.number];
    one.delay = std::min(delay, one.last_delay);
    one.last_delay = delay;
  }

  /// Gives the window to the model whose step came after this one's the last time.
  void end_step(const Owner& model) noexcept {
    models_[last_stepped_].successor = model.number;
    last_stepped_ = model.number;
    give_to(models_[model.number].successor);
  }

 private:
  static constexpr int most_ballots = 16;

  struct Model {
    BucketSender* sender = nullptr;
    bool overlaps = false;
    std::uint32_t successor = 0;
    std::uint64_t delay = 0;
    std::uint64_t last_delay = 0;
  };

  void give_to(std::uint32_t model) noexcept {
    holder_ = model;
    step_ended_at_ = calls_;
    opens_after_ = calls_ + models_[model].delay;
    open_ = models_[model].overlaps;
    entered_ = false;
    ballots_ = 0;
  }

  std::vector<Model> models_;  // By their number, which is from 1.
  std::uint32_t holder_ = 0;
  std::uint32_t last_stepped_ = 0;
  std::uint64_t calls_ = 0;
  std::uint64_t step_ended_at_ = 0;
  std::uint64_t opens_after_ = 0;
  int ballots_ = 0;
  bool open_ = false;
  bool entered_ = false;
};

}  // namespace accel::detail
