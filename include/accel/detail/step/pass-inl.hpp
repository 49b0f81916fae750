/// @file
/// The bodies of BackwardPass.
#pragma once

#include <accel/detail/step/engine.hpp>
#include <accel/detail/step/loss_accumulator.hpp>
#include <accel/detail/step/unit_schedule.hpp>
#include <accel/train/pass.hpp>

#include <cstddef>
#include <optional>

namespace accel {

template <Backend B>
const float* BackwardPass<B>::loss_scale() const {
  require_open();
  return losses_->loss_scale();
}

template <Backend B>
UnitScope BackwardPass<B>::use(std::size_t unit, detail::Where where) const {
  require_open();
  return units_->open(unit, detail::Direction::backward, where);
}

template <Backend B>
void* BackwardPass<B>::gradient(std::size_t parameter, DataType type) const {
  require_open();
  return engine_->gradient(parameter, type);
}

template <Backend B>
void BackwardPass<B>::mark(std::size_t parameter, Stream* stream, std::optional<const void*> address) const {
  require_open();
  engine_->ready(parameter, stream, address);
}

template <Backend B>
void BackwardPass<B>::set_count(const detail::Scalar& items) const {
  require_open();
  losses_->count(items);
}

template <Backend B>
void BackwardPass<B>::set_loss(const detail::Scalar& value) const {
  require_open();
  losses_->loss(value);
}

template <Backend B>
void BackwardPass<B>::require_open() const {
  detail::require(
      engine_->in_pass() && number_ == engine_->passes(), engine_->group().who(),
      ": a BackwardPass was used after the next pass or the step had begun. Take a new one from backward_pass().");
}

}  // namespace accel
