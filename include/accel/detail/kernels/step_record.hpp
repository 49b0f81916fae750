/// @file
/// A step's record: the few doubles that ranks sum at its end, and what the device then decides from them.
#pragma once

#include <accel/detail/kernels/gradients.hpp>

#include <cstddef>
#include <cstdint>

namespace accel::detail {

/// The fields of a record. From `loss` on they are summed over ranks; the requests, one for each rank, are followed by
/// the seconds that each rank has waited for communication so far, and then by a mark for each gradient.
struct Field {
  enum : std::size_t {
    squared_norm,
    first_non_finite,
    verdict,
    updates,
    scale,
    stuck,
    valid_steps,  ///< How many steps were reduced by all ranks. It stays behind for good at the first that was not.
    loss,
    count,
    token,
    requests,
  };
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

/// Reads a flag in pinned memory, which the host may set at any time.
ACCEL_HOST_DEVICE inline bool is_set(const int* flag) {
#ifdef __CUDA_ARCH__
  return *static_cast<const volatile int*>(flag) != 0;
#else
  return __atomic_load_n(flag, __ATOMIC_ACQUIRE) != 0;
#endif
}

/// An aborted NCCL collective ends as if it had worked, on its own rank and perhaps on its neighbours, and later
/// kernels still run. So each rank adds a number that belongs to the step, unless its job has failed. The sum is right
/// only if every rank has come through all of the step's collectives.
struct StepToken {
  std::uint64_t step;
  const int* failed;

  [[nodiscard]] ACCEL_HOST_DEVICE double value() const {
    return is_set(failed) ? 0 : static_cast<double>((mix(step, 0) >> 32U) + 1);
  }
};

/// Also adds what only the device knows: how long this rank has waited.
struct WriteToken {
  StepToken token;
  double* contribution;
  const double* waited;
  std::size_t waited_at;

  ACCEL_HOST_DEVICE void operator()(std::size_t /*only*/) const {
    contribution[Field::token] = token.value();
    contribution[waited_at] = *waited;
  }
};

/// The one-thread kernel that completes a step's record, and clears this rank's sums for the next step.
template <class Decide>
struct CloseRecord {
  SegmentSquares squares;
  double* record;
  double* contribution;
  StepToken token;
  double ranks;
  Decide decide;

  ACCEL_HOST_DEVICE void operator()(std::size_t /*only*/) const {
    const double expected = ranks * token.value();
    const bool follows = record[Field::valid_steps] == static_cast<double>(token.step);
    if (!follows || expected == 0 || record[Field::token] != expected) return decide.halt();
    ++record[Field::valid_steps];
    record[Field::first_non_finite] = is_finite(record[Field::squared_norm]) ? -1 : squares.first_non_finite();
    contribution[Field::loss] = contribution[Field::count] = 0;
    decide(record);
  }
};

struct DecideNothing {
  ACCEL_HOST_DEVICE void operator()(double* /*record*/) const {}
  ACCEL_HOST_DEVICE void halt() const {}
};

}  // namespace accel::detail
