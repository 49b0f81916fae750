/// @file
/// Which unit the program may use now, and the order in which it may ask for them. The rules are the same at every
/// level of sharding and on any rank count, so a program that breaks them is refused on a laptop too. Pure host code.
#pragma once

#include <accel/detail/step/bucket_plan.hpp>

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

namespace accel::detail {

enum class Direction : std::uint8_t { forward, backward };

class UnitTracker {
 public:
  UnitTracker(const BucketPlan& plan, std::string who) : plan_(plan), who_(std::move(who)) {}

  void begin_pass(bool last) noexcept {
    in_pass_ = true;
    last_pass_ = last;
    first_ = lowest_backward_ = no_unit;
  }

  void end_passes() noexcept {
    in_pass_ = last_pass_ = false;
    updating_ = true;
  }
  void end_step() noexcept { updating_ = false; }

  /// The unit that the backward pass took last, or `no_unit`.
  [[nodiscard]] std::size_t lowest_backward() const noexcept { return lowest_backward_; }

  [[nodiscard]] bool in_last_pass() const noexcept { return last_pass_; }
  [[nodiscard]] bool is_open(std::size_t unit) const noexcept { return open_ && unit == unit_; }

  void require_closed(const char* what, const char* advice = "") const {
    if (!open_) return;
    throw UsageError(
        cat(who_, ": ", what, " came within the scope of the unit ", name(unit_), ". End that first.", advice));
  }

  void require_turn(std::size_t unit, Direction direction) const {
    require(unit < plan_.units.size(), who_, ": there is no unit ", unit,
            ". They are numbered from 0, and `units` has ", plan_.units.size(), '.');
    require_closed("use()", " A parameter that is needed beside a unit belongs in none.");
    if (updating_) {
      throw UsageError(cat(who_, ": the unit ", name(unit), " was asked for while its weights were being updated. ",
                           "Wait until the step has ended. An optimizer takes shard_weights()."));
    }
    if (!in_pass_) return;
    if (direction == Direction::backward) {
      if (unit >= lowest_backward_) refuse_order("backward", unit, lowest_backward_, "from last to first, each once");
    } else if (lowest_backward_ == no_unit) {
      if (first_ != no_unit && unit < unit_ && unit != first_)
        refuse_order("forward", unit, unit_, "in the order of `units`, or begins again with its first");
    } else if (last_pass_) {
      throw UsageError(cat(who_, ": the unit ", name(unit), " was asked of the model after the step's last backward ",
                           "pass had begun. Ask the pass for it, with pass.use(), or wait until the step has ended."));
    }
  }

  UnitScope open(std::size_t unit, Direction direction) noexcept {
    unit_ = unit;
    direction_ = direction;
    if (direction == Direction::backward) lowest_backward_ = unit;
    if (first_ == no_unit) first_ = unit;
    return UnitScope(open_ = true);
  }

  /// `needs` is backward for a gradient.
  void require_in_scope(std::size_t p, Direction needs) const {
    const std::size_t unit = plan_.unit_of[p];
    if (unit == no_unit || (is_open(unit) && direction_ >= needs)) return;
    const bool is_gradient = needs == Direction::backward;
    throw UsageError(cat(who_, is_gradient ? ": the gradient of " : ": ", quote(plan_.parameters[p].name),
                         " was used outside the scope of its unit ", name(unit), ". Keep the result of ",
                         is_gradient ? "pass" : "ddp", ".use(", unit, ") for as long as you need it.",
                         is_gradient ? " An optimizer takes shard_grad()." : ""));
  }

 private:
  [[nodiscard]] std::string name(std::size_t unit) const { return quote(plan_.units[unit].name); }

  [[noreturn]] void refuse_order(const char* pass, std::size_t unit, std::size_t before, const char* rule) const {
    throw UsageError(cat(who_, ": a ", pass, " pass asked for the unit ", name(unit), " after ", name(before),
                         ". It takes units ", rule, ", and may leave some out."));
  }

  const BucketPlan& plan_;
  std::string who_;
  bool open_ = false;
  std::size_t unit_ = no_unit;  // Of the newest scope.
  Direction direction_ = Direction::forward;
  bool in_pass_ = false;
  bool last_pass_ = false;
  bool updating_ = false;
  std::size_t first_ = no_unit;  // These two are of the pass.
  std::size_t lowest_backward_ = no_unit;
};

}  // namespace accel::detail
