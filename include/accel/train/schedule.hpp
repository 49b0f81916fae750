/// @file
/// Learning rates as a function of the number of applied updates, so neither the rank count nor a skipped step moves
/// them. A schedule is plain data that the device evaluates; a user's own function is tabulated.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/base/bits.hpp>

#include <cmath>
#include <concepts>
#include <cstdint>
#include <string>
#include <vector>

namespace accel {

/// Rises in a line to `peak` over `warmup` updates, and falls in a line to `end` at `total`.
struct WarmupLinear {
  double peak = 0;
  std::uint64_t warmup = 0;
  std::uint64_t total = 0;
  double end = 0;
};

/// The same, falling along half a cosine.
struct WarmupCosine {
  double peak = 0;
  std::uint64_t warmup = 0;
  std::uint64_t total = 0;
  double end = 0;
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

class Schedule {
 public:
  Schedule(double constant) : Schedule(detail::Curve{constant, constant}) {}
  Schedule(const WarmupLinear& s) : Schedule(detail::Curve{s.peak, s.end, s.warmup, s.total, false}) {
    require_total();
  }
  Schedule(const WarmupCosine& s) : Schedule(detail::Curve{s.peak, s.end, s.warmup, s.total, true}) { require_total(); }

  /// `rate(k)` for each k below `updates`. The last rate holds from there on.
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
