/// @file
/// Makes a unit ready when the program asks for it, and meanwhile fetches the next one's weights and reduces the last
/// one's gradients. With n units and two slots, the model's list of calls for Sweeps is
///
///     forward:   gather 0, gather 1, ..., gather n-1
///     backward:  gather n-1, gather n-2, gather n-3, reduce n-1, gather n-4, reduce n-2, ..., reduce 0
///
/// Weights that are still in their slot are not asked for, so a backward sweep usually begins at its third call.
#pragma once

#include <accel/detail/comm/sweeps.hpp>
#include <accel/detail/step/engine.hpp>
#include <accel/detail/step/weight_sync.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <vector>

namespace accel::detail {

template <Backend B>
class UnitSchedule final : SweptModel {
 public:
  UnitSchedule(StepEngine<B>& engine, WeightSync<B>& weights)
      : group_(engine.group()),
        engine_(engine),
        plan_(engine.plan()),
        weights_(weights),
        sweeps_(group_.executor().streams().sweeps()),
        count_(plan_.units.size()),
        wanted_(plan_.weight_slots, no_unit) {
    for (std::size_t slot = 0; slot < plan_.gradient_slots; ++slot) cleared_.push_back(group_.device().make_event());
    if (is_swept()) sweeps_.add(group_.executor(), number(), *this);
  }

  UnitSchedule(const UnitSchedule&) = delete;
  UnitSchedule& operator=(const UnitSchedule&) = delete;

  /// Other ranks may still be generating, and need this one's shard.
  ~UnitSchedule() {
    if (!is_swept()) return;
    try {
      if (std::uncaught_exceptions() == exceptions_) sweeps_.leave(number(), engine_.caller().where);
    } catch (const std::exception& error) {
      group_.executor().job().fail(error);
    }
    sweeps_.drop(number());
  }

  UnitScope open(std::size_t unit, Direction direction, const Where& where) {
    const bool backward = direction == Direction::backward;
    engine_.units().require_turn(unit, direction);
    group_.executor().streams().refuse_capture(group_.stream(), "use() at ", where);
    if (backward) engine_.seal_unit();
    engine_.trace().begin(Span::stall, span_of(unit, direction));
    if (plan_.sharding >= (backward ? Sharding::gradients : Sharding::weights)) {
      if (!backward) send_gradients(false, where);
      sweeps_.note_use();
      for (std::size_t i = 0; i < wanted_.size(); ++i) wanted_[i] = backward ? unit - i : unit + i;
      obtain(direction, backward && engine_.units().in_last_pass(), where);
    }
    if (is_swept()) group_.executor().streams().begin_wait();
    weights_.await(unit);
    if (backward && is_swept()) {
      group_.stream().wait(cleared_[unit % cleared_.size()]);
      written_ = unit;
    }
    if (is_swept()) group_.executor().streams().end_wait();
    engine_.trace().end(Span::stall, span_of(unit, direction));
    return engine_.units().open(unit, direction);
  }

  /// When a pass is over. Its last unit's gradients are still in their slot.
  void send_gradients(bool ends_step, const Where& where) {
    std::fill(wanted_.begin(), wanted_.end(), no_unit);
    obtain(Direction::backward, ends_step, where);
  }

 private:
  [[nodiscard]] bool is_swept() const noexcept { return plan_.sharding >= Sharding::gradients; }
  [[nodiscard]] std::uint32_t number() const noexcept { return engine_.caller().owner.number; }

  /// The trace has one for each unit and direction.
  [[nodiscard]] static std::size_t span_of(std::size_t unit, Direction direction) noexcept {
    return 2 * unit + (direction == Direction::backward ? 1 : 0);
  }

  [[nodiscard]] std::size_t gather_at(std::size_t unit, Direction direction) const noexcept {
    return direction == Direction::forward ? unit : count_ + 2 * (count_ - 1 - unit);
  }
  [[nodiscard]] std::size_t reduce_at(std::size_t unit) const noexcept {
    return gather_at(unit, Direction::backward) + 2 * wanted_.size() + 1;
  }
  [[nodiscard]] std::size_t end_of_sweep(std::size_t place) const override {
    return place < count_ ? count_ : reduce_at(0) + 1;
  }

  [[nodiscard]] bool lacks(std::size_t unit) const {
    return unit < count_ && std::count(wanted_.begin(), wanted_.end(), unit) > 0 && !weights_.has(unit);
  }
  [[nodiscard]] bool has_gradients() const { return written_ != no_unit && !engine_.units().is_open(written_); }

  /// A sweep that another rank began may bring what this one needs, so it looks again after each move.
  void obtain(Direction direction, bool last, const Where& where) {
    const Call next{.operation = Operation::all_gather, .purpose = "a unit", .caller = where};
    for (;;) {
      std::size_t place = has_gradients() ? reduce_at(written_) : SIZE_MAX;
      for (const std::size_t unit : wanted_) place = lacks(unit) ? std::min(place, gather_at(unit, direction)) : place;
      if (place == SIZE_MAX) return;
      sweeps_.approach(number(), place, last, next);
    }
  }

  void run(std::size_t place) override {
    if (place < count_) return gather(place, Direction::forward);
    const std::size_t stage = (place - count_) / 2;
    if ((place - count_) % 2 == 0) {
      if (stage < count_) gather(count_ - 1 - stage, Direction::backward);
    } else if (stage >= wanted_.size()) {
      reduce(count_ - 1 - (stage - wanted_.size()));
    }
  }

  void gather(std::size_t unit, Direction direction) {
    if (plan_.sharding < Sharding::weights) return;
    engine_.reducer().wait_for(group_.stream());  // It updates the shard, and reads what is in the slot.
    engine_.trace().begin(Span::fetch, span_of(unit, direction));
    weights_.fetch(unit, lacks(unit));
    engine_.trace().end(Span::fetch, span_of(unit, direction));
  }

  void reduce(std::size_t unit) {
    const bool written = unit == written_ && has_gradients();
    engine_.reducer().reduce_unit(unit, written);
    if (!written) return;
    group_.executor().streams().communication().record(cleared_[unit % cleared_.size()]);
    written_ = no_unit;
  }

  ProcessGroup<B>& group_;
  StepEngine<B>& engine_;
  const BucketPlan& plan_;
  WeightSync<B>& weights_;
  Sweeps<B>& sweeps_;
  std::size_t count_;
  std::vector<std::size_t> wanted_;                 // The newest unit that was asked for, and those to prefetch.
  std::size_t written_ = no_unit;                   // The unit whose gradients have yet to be reduced.
  std::vector<typename B::Device::Event> cleared_;  // By slot of gradients.
  int exceptions_ = std::uncaught_exceptions();
};

}  // namespace accel::detail
