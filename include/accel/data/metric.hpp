/// @file
/// A mean that stays right when ranks or batches differ in size: sum and count are kept apart and divided once.
#pragma once

#include <accel/comm/process_group.hpp>

#include <cstdint>

namespace accel {

struct Metric {
  double sum = 0;
  std::int64_t count = 0;

  /// Adds the sum, not the mean, of `items` samples or tokens.
  void add(double their_sum, std::int64_t items = 1) noexcept {
    sum += their_sum;
    count += items;
  }

  /// NaN if nothing was counted.
  [[nodiscard]] double mean() const noexcept {
    return count == 0 ? detail::bit_cast<double>(0x7FF8000000000000U) : sum / static_cast<double>(count);
  }

  /// The total of all ranks' metrics. A collective call.
  template <class B>
  [[nodiscard]] Metric over(ProcessGroup<B>& group, detail::Where where = detail::Where::current()) const {
    return {group.all_reduce(sum, ReduceOp::sum, where), group.all_reduce(count, ReduceOp::sum, where)};
  }
};

}  // namespace accel
