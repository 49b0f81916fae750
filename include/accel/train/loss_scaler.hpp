/// @file
/// The loss scale that keeps fp16 gradients from underflowing. Plain data: by itself it lives on the host, and inside
/// DataParallel on the device. Ranks stay in step because all judge the same reduced gradients.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/base/bits.hpp>

#include <cfloat>
#include <optional>
#include <string>
#include <string_view>

namespace accel {

/// The options of LossScaler::dynamic.
struct LossScalerOptions {
  float start = 65536;   ///< The first scale.
  double growth = 2;     ///< The factor on the scale after `interval` steps with no overflow.
  double backoff = 0.5;  ///< The factor on the scale after an overflow.
  int interval = 2000;   ///< The steps in a row with no overflow before the scale grows.
  /// The lowest scale, if any. It is below 1 because a loss may be a sum over many tokens.
  std::optional<float> floor = 0x1p-10F;
  std::optional<float> cap = 0x1p24F;  ///< The highest scale, if any.
  int patience = 20;  ///< The overflows in a row at the lowest scale after which a NumericError ends training.
};

class LossScaler;

namespace detail {

inline std::string describe(const LossScaler& scaler);
[[noreturn]] inline void throw_stuck(const LossScaler& scaler, std::string_view tensor);

}  // namespace detail

/// Chooses the factor that the loss is multiplied by, so that small fp16 gradients do not round to zero, as PyTorch's
/// GradScaler does. Give one to DataParallelOptions::scaler, which does the rest. With GradientBuckets, call `scale`
/// and `update` yourself.
class LossScaler {
 public:
  /// A scaler for fp16. The scale shrinks after an overflow, and grows after many steps without one.
  static LossScaler dynamic(const LossScalerOptions& options = {}) { return LossScaler(options); }

  /// A scaler whose scale never changes. Steps that overflow are still skipped.
  static LossScaler fixed(float scale) { return LossScaler({.start = scale, .floor = scale, .cap = scale}); }

  /// A fixed scale of 1, for fp32 and bf16.
  static LossScaler off() { return fixed(1); }

  /// What to multiply the loss by.
  [[nodiscard]] ACCEL_HOST_DEVICE float scale() const noexcept { return scale_; }

  /// Whether the last `patience` steps all overflowed with the scale at its floor.
  [[nodiscard]] ACCEL_HOST_DEVICE bool stuck() const noexcept { return overflows_at_floor_ >= patience_; }

  /// Adjusts the scale after a step whose gradients were finite, or were not. Read `scale()` first, to unscale that
  /// step's gradients.
  ACCEL_HOST_DEVICE void advance(bool finite) noexcept {
    const auto scale = static_cast<double>(scale_);
    if (!finite) {
      overflows_at_floor_ = scale_ <= floor_ ? overflows_at_floor_ + 1 : 0;
      quiet_steps_ = 0;
      scale_ = static_cast<float>(scale * backoff_);
      if (scale_ < floor_) scale_ = floor_;
      return;
    }
    overflows_at_floor_ = 0;
    if (++quiet_steps_ < interval_) return;
    quiet_steps_ = 0;
    const double grown =
        cap_ > 0 && scale * growth_ > static_cast<double>(cap_) ? static_cast<double>(cap_) : scale * growth_;
    if (grown <= static_cast<double>(FLT_MAX)) scale_ = static_cast<float>(grown);
  }

  /// Calls `advance` with what a GradientReport found, and returns whether to apply the update. It throws a
  /// NumericError if the scaler is `stuck()`.
  template <class Report>
  bool update(const Report& report) {
    advance(report.finite);
    if (stuck()) detail::throw_stuck(*this, report.non_finite);
    return report.finite;
  }

  /// The part of a scaler that changes during training.
  struct State {
    float scale = 1;       ///< The present scale.
    int quiet_steps = 0;   ///< The steps with no overflow since the scale was last adjusted.
    bool dynamic = false;  ///< Whether the scale can change.
  };

  /// The state to save in a checkpoint of your own.
  [[nodiscard]] State state() const noexcept { return {scale_, quiet_steps_, cap_ == 0 || floor_ < cap_}; }

  /// Goes on from a saved state, within this scaler's own floor and cap. The state of a fixed scaler is ignored, as it
  /// does not tell which scale suits the gradients.
  void restore(const State& state) {
    if (!state.dynamic) return;
    detail::require(detail::is_finite(state.scale) && state.scale >= 0, "a saved loss scale is ", state.scale,
                    ". It must be finite, and not negative.");
    scale_ = cap_ > 0 && state.scale > cap_ ? cap_ : state.scale < floor_ ? floor_ : state.scale;
    quiet_steps_ = state.quiet_steps;
  }

 private:
  friend std::string detail::describe(const LossScaler& scaler);
  friend void detail::throw_stuck(const LossScaler& scaler, std::string_view tensor);

  explicit LossScaler(const LossScalerOptions& o)
      : growth_(o.growth),
        backoff_(o.backoff),
        scale_(o.start),
        floor_(o.floor.value_or(0)),
        cap_(o.cap.value_or(0)),
        interval_(o.interval),
        patience_(o.patience) {
    using detail::is_finite;
    detail::require(is_finite(scale_) && is_finite(floor_) && is_finite(cap_) && scale_ > 0 && floor_ >= 0 &&
                        floor_ <= scale_ && (!o.cap || scale_ <= cap_),
                    "LossScaler has start ", scale_, ", floor ", floor_, " and cap ", cap_,
                    ". The start must be finite, above 0, and between the other two.");
    detail::require(is_finite(growth_) && is_finite(backoff_) && growth_ >= 1 && backoff_ > 0 && backoff_ < 1,
                    "LossScaler has growth ", growth_, " and backoff ", backoff_,
                    ". Growth must be 1 or more, and backoff between 0 and 1.");
    detail::require(interval_ > 0 && patience_ > 0, "LossScaler has interval ", interval_, " and patience ", patience_,
                    ". Both must be above 0.");
  }

  double growth_;
  double backoff_;
  float scale_;
  float floor_;
  float cap_;  // 0 for none.
  int interval_;
  int patience_;
  int quiet_steps_ = 0;
  int overflows_at_floor_ = 0;
};

inline std::string detail::describe(const LossScaler& scaler) {
  return cat("loss scale ", scaler.scale_, " from ", scaler.floor_, " to ", scaler.cap_, ", growth ", scaler.growth_,
             " every ", scaler.interval_, ", backoff ", scaler.backoff_, ", patience ", scaler.patience_);
}

inline void detail::throw_stuck(const LossScaler& scaler, std::string_view tensor) {
  throw NumericError(cat("the gradient of ", quote(tensor), " is not finite, and ", scaler.patience_,
                         " steps in a row have been skipped at the lowest loss scale, ", scaler.floor_,
                         ". Look for a NaN or an infinity in the data or the model, or lower the learning rate."));
}

}  // namespace accel
