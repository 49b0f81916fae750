/// @file
/// A mean over batches and ranks.
#pragma once

#include <accel/comm/process_group.hpp>

#include <cstdint>

namespace accel {

/// A mean, such as a loss or an accuracy, that stays right when ranks or batches differ in size. It keeps the sum and
/// the count apart, and divides once.
struct Metric {
  double sum = 0;          ///< The sum of the values so far.
  std::int64_t count = 0;  ///< The number of samples or tokens that they cover.

  /// Adds the sum, not the mean, of `items` samples or tokens.
  void add(double their_sum, std::int64_t items = 1) noexcept {
    sum += their_sum;
    count += items;
  }

  /// The sum divided by the count, or NaN if nothing was counted.
  [[nodiscard]] double mean() const noexcept {
    return count == 0 ? detail::bit_cast<double>(0x7FF8000000000000U) : sum / static_cast<double>(count);
  }

  /// Returns the total of all ranks' metrics. This is a collective call.
  template <class B>
  [[nodiscard]] Metric over(ProcessGroup<B>& group, detail::Where where = detail::Where::current()) const {
    return {group.all_reduce(sum, ReduceOp::sum, where), group.all_reduce(count, ReduceOp::sum, where)};
  }
};

}  // namespace accel
