/// @file
/// Adds each backward pass's loss and count to the step's record, in stream order.
#pragma once

#include <accel/detail/comm/executor.hpp>
#include <accel/detail/kernels/step.hpp>

#include <cstdint>
#include <string>
#include <utility>

namespace accel::detail {

template <Backend B>
class LossAccumulator {
 public:
  LossAccumulator(ProcessGroup<B>& group, StepState* state, double* record, bool mean, bool exact,
                  const LossScaler& scaler)
      : group_(group),
        state_(state),
        record_(record),
        mean_(mean),
        exact_(exact),
        scale_unread_(scaler.state().dynamic || scaler.scale() != 1) {}

  void begin_pass(double default_count) {
    count_ = {default_count};
    loss_ = {};
    counted_ = scale_read_ = has_loss_ = false;
  }

  void end_pass() { group_.stream().for_each(1, AddPass{record_, loss_, count_, mean_, exact_}); }

  const float* loss_scale() {
    scale_unread_ = false;
    if (!mean_) return &state_->scale;
    if (!std::exchange(scale_read_, true)) group_.stream().for_each(1, SeedMean{state_, count_});
    return &state_->seed;
  }

  void count(const Scalar& count) {
    require(!scale_read_, group_.who(),
            ": with a mean loss, loss_scale() depends on the count. Call count() before it.");
    require(is_finite(count.value) && count.value >= 0, group_.who(), ": a pass counted ", count.value,
            ". Give the number of tokens or samples.");
    require(!std::exchange(counted_, true), group_.who(),
            ": count() was called twice in one pass. Give the total once.");
    count_ = keep(count, &state_->pass_count);
  }

  void loss(const Scalar& loss) {
    require(!std::exchange(has_loss_, true), group_.who(),
            ": loss() was called twice in one pass. Give the total once.");
    loss_ = keep(loss, &state_->pass_loss);
  }

  /// A loss that was not scaled, or a mean that was not weighted, would silently give a gradient that is too small.
  /// The scale's address never changes, so a program may ask for it only once.
  void require_scale_read() const {
    require(!scale_unread_ || (count_.address == nullptr && count_.value == 0), group_.who(),
            ": loss scaling is on, but no pass has read loss_scale(). Multiply the loss by it.");
    require(!mean_ || scale_read_ || (count_.address == nullptr && count_.value <= 1), group_.who(),
            ": a pass with a mean loss never read loss_scale(). Multiply the loss by it, even with scaling off: ",
            "it holds the pass's weight.");
  }

 private:
  /// Reads a device value now, in stream order, so that the user may reuse its memory.
  Scalar keep(const Scalar& value, double* place) {
    if (value.address == nullptr) return value;
    group_.stream().for_each(1, KeepScalar{value, place});
    return {.address = place};
  }

  ProcessGroup<B>& group_;
  StepState* state_;
  double* record_;
  bool mean_;
  bool exact_;
  bool scale_unread_;
  Scalar count_;
  Scalar loss_;
  bool counted_ = false;
  bool scale_read_ = false;
  bool has_loss_ = false;
};

}  // namespace accel::detail
