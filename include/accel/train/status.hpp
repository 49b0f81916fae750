/// @file
/// What a step found and decided.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace accel {

/// What accel found in a step's reduced gradients. It is the same on every rank.
struct GradientReport {
  double norm = 0;                    ///< The gradients' L2 norm.
  bool finite = true;                 ///< False if they hold an infinity, a NaN, or a value above 1e19.
  std::string_view non_finite = {};   ///< If so, the name of the first such gradient in backward order.
  std::vector<std::size_t> unmarked;  ///< The positions of the parameters for which no rank called `ready`, ascending.
};

/// Whether a step updates the weights, and if not, why.
enum class Verdict : std::uint8_t {
  update,     ///< The gradients are good, and can be applied.
  overflow,   ///< A gradient is not finite. The step is skipped, and a dynamic loss scale shrinks.
  empty,      ///< No rank counted a sample or a token. The step is skipped.
  requested,  ///< A rank called DataParallel::request_skip. The step is skipped.
};

/// What happened in one step of a DataParallel. It is the same on every rank. Its `norm` is that of the mean gradient,
/// without the loss scale and before clipping.
struct StepStatus : GradientReport {
  std::uint64_t step = 0;             ///< The step's number, from 0. Skipped steps and those before a resume count too.
  std::uint64_t updates = 0;          ///< The updates before this step, which is its position in the schedule.
  Verdict verdict = Verdict::update;  ///< Whether the step is applied or skipped.
  double loss = 0;   ///< The mean loss for a sample or token, over all ranks, or 0 if nothing was counted.
  double count = 0;  ///< The number of samples or tokens, over all ranks.
  float scale = 1;   ///< The loss scale that this step used.
  std::vector<int> skip_requested_by;  ///< The ranks that asked to skip this step.
  std::vector<int> stop_requested_by;  ///< The ranks that asked to stop.
};

}  // namespace accel
