/// @file
/// A step's record: the few doubles that ranks sum at its end, and what the device then decides from them.
#pragma once

#include <accel/detail/kernels/gradients.hpp>

#include <cstddef>

namespace accel::detail {

/// The fields of a record. From `loss` on they are summed over ranks; the requests, one for each rank, are followed by
/// a mark for each gradient.
struct Field {
  enum : std::size_t { squared_norm, first_non_finite, verdict, updates, scale, stuck, loss, count, requests };
};

enum Request : unsigned { skip_request = 1, stop_request = 2 };

/// Above its requests, a rank puts the delay that OverlapWindow learns from.
inline constexpr unsigned delay_shift = 2;

/// A record's marks, by gradient: the number of ranks that marked it, or less than 0 if it is frozen.
struct Marks {
  const double* counts;
  bool skip_unused;

  [[nodiscard]] ACCEL_HOST_DEVICE bool sits_out(std::size_t tensor) const {
    return counts[tensor] < (skip_unused ? 1 : 0);
  }
};

/// The one-thread kernel that completes a step's record, and clears this rank's sums for the next step.
template <class Decide>
struct CloseRecord {
  SegmentSquares squares;
  double* record;
  double* contribution;
  Decide decide;

  ACCEL_HOST_DEVICE void operator()(std::size_t /*only*/) const {
    record[Field::first_non_finite] = is_finite(record[Field::squared_norm]) ? -1 : squares.first_non_finite();
    contribution[Field::loss] = contribution[Field::count] = 0;
    decide(record);
  }
};

struct DecideNothing {
  ACCEL_HOST_DEVICE void operator()(double* /*record*/) const {}
};

}  // namespace accel::detail
