/// @file
/// Learning rates. A schedule is plain data that the device evaluates, so a user's own function is tabulated.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/base/bits.hpp>

#include <cmath>
#include <concepts>
#include <cstdint>
#include <string>
#include <vector>

namespace accel {

/// A learning rate that rises in a straight line to `peak`, and then falls in a straight line to `end`.
struct WarmupLinear {
  double peak = 0;           ///< The highest rate.
  std::uint64_t warmup = 0;  ///< The number of updates over which it rises.
  std::uint64_t total = 0;   ///< The number of updates, warm-up included, after which it has fallen to `end`.
  double end = 0;            ///< The rate from then on.
};

/// A learning rate that rises in a straight line to `peak`, and then falls along half a cosine to `end`.
struct WarmupCosine {
  double peak = 0;           ///< The highest rate.
  std::uint64_t warmup = 0;  ///< The number of updates over which it rises.
  std::uint64_t total = 0;   ///< The number of updates, warm-up included, after which it has fallen to `end`.
  double end = 0;            ///< The rate from then on.
};

namespace detail {

struct Curve {
  double peak = 0;
  double end = 0;
  std::uint64_t warmup = 0;
  std::uint64_t total = 0;
  bool cosine = false;
  const double* table = nullptr;  ///< `total` rates, in place of the rest.

  [[nodiscard]] ACCEL_HOST_DEVICE double at(std::uint64_t updates) const {
    if (table != nullptr) return table[updates < total ? updates : total - 1];
    if (updates < warmup) return peak * static_cast<double>(updates + 1) / static_cast<double>(warmup);
    if (updates >= total) return end;
    const double left = static_cast<double>(total - updates) / static_cast<double>(total - warmup);
    return end + (peak - end) * (cosine ? 0.5 - 0.5 * ::cos(3.141592653589793 * left) : left);
  }
};

struct ScheduleAccess;

}  // namespace detail

/// The learning rate as a function of the number of updates so far. A skipped step does not move it, and neither does
/// the rank count.
class Schedule {
 public:
  /// A constant rate.
  Schedule(double constant) : Schedule(detail::Curve{constant, constant}) {}

  /// A warm-up, and then a linear decay.
  Schedule(const WarmupLinear& s) : Schedule(detail::Curve{s.peak, s.end, s.warmup, s.total, false}) {
    require_total();
  }

  /// A warm-up, and then a cosine decay.
  Schedule(const WarmupCosine& s) : Schedule(detail::Curve{s.peak, s.end, s.warmup, s.total, true}) { require_total(); }

  /// A schedule from your own function. It calls `rate(k)` now, for each `k` below `updates`, and stores the results.
  /// The last of them holds from then on.
  template <std::invocable<std::uint64_t> Rate>
  static Schedule tabulate(std::uint64_t updates, Rate&& rate) {
    detail::require(updates > 0 && updates <= 100'000'000, "a schedule was tabulated for ", updates,
                    " updates. It takes 1 to 100 million.");
    Schedule schedule(detail::Curve{.total = updates});
    for (std::uint64_t k = 0; k < updates; ++k) schedule.table_.push_back(checked(rate(k)));
    return schedule;
  }

  /// The rate after `updates` applied updates.
  [[nodiscard]] double operator()(std::uint64_t updates) const { return curve(table_.data()).at(updates); }

 private:
  friend detail::ScheduleAccess;

  [[nodiscard]] detail::Curve curve(const double* table) const noexcept {
    detail::Curve curve = curve_;
    curve.table = table_.empty() ? nullptr : table;
    return curve;
  }

  explicit Schedule(const detail::Curve& curve) : curve_(curve) {
    checked(curve.peak);
    checked(curve.end);
  }

  static double checked(double rate) {
    detail::require(detail::is_finite(rate) && rate >= 0, "a learning rate is ", rate,
                    ". It must be finite, and 0 or more.");
    return rate;
  }

  void require_total() const {
    detail::require(curve_.total > 0,
                    "a schedule has a total of 0 updates. Give the number of steps that the run will make.");
  }

  detail::Curve curve_;
  std::vector<double> table_;
};

/// For the optimizers: the table to put on the device, and the curve that reads it there.
struct detail::ScheduleAccess {
  static const std::vector<double>& table(const Schedule& schedule) noexcept { return schedule.table_; }
  static Curve curve(const Schedule& schedule, const double* table) noexcept { return schedule.curve(table); }

  static std::string describe(const Schedule& schedule) {
    const Curve& curve = schedule.curve_;
    std::uint64_t hash = 0;
    for (const double rate : schedule.table_) hash = mix(hash, bit_cast<std::uint64_t>(rate));
    if (!schedule.table_.empty()) return cat("a table of ", curve.total, " learning rates with hash ", hash);
    return cat("learning rate ", curve.peak, " after ", curve.warmup, " updates and ", curve.end, " after ",
               curve.total, curve.cosine ? ", by cosine" : "");
  }
};

}  // namespace accel
