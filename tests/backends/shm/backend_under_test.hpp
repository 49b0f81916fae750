/// @file
/// The shared suite on Shm: with inline streams and AVX2, and with worker threads and the portable code.
#pragma once

#include <support/function_ref.hpp>

#include <accel/ddp.hpp>

#include <array>

namespace test {

using Backend = accel::Shm;
using Group = accel::ProcessGroup<Backend>;

inline std::array<int, 4> rank_counts() { return {1, 2, 3, 8}; }

inline constexpr bool sums_in_float = true;

inline void run_ranks(int ranks, FunctionRef<void(Group&)> body, double timeout = 120) {
  for (const bool workers : {false, true}) {
    accel::launch_threads<Backend>(
        ranks, body,
        {.timeout = timeout, .cpu = {.compute_worker = workers, .communication_worker = workers, .simd = !workers}});
  }
}

}  // namespace test
