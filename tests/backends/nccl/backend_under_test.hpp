/// @file
/// The shared suite on Nccl. The same objects are linked once with the double and once with the real libraries.
#pragma once

#include <support/function_ref.hpp>

#include <accel/ddp.hpp>

#include <functional>
#include <vector>

#include "runner.hpp"

namespace test {

using Backend = accel::Nccl;
using Group = accel::ProcessGroup<Backend>;

inline constexpr bool sums_in_float = false;

/// A thread for each GPU. Under ACCEL_TEST_SHARE_GPU=1, up to 3 processes on GPU 0 instead, which suits only the cases
/// whose ranks check their own results. Where the machine has no room for `ranks`, the rest of the case is skipped.
void run_ranks(int ranks, FunctionRef<void(Group&)> body, double timeout = 120);

/// Under ACCEL_TEST_SHARE_GPU=1 only 2 and 3: each process takes seconds to start, and one rank needs no sharing.
std::vector<int> rank_counts();

using BeRank = std::function<void(const accel::Membership&, int gpu)>;

/// A process for each rank, all on GPU 0 if there are too few. Returns their wait statuses.
std::vector<int> fork_ranks(int ranks, const BeRank& be_rank);

}  // namespace test
