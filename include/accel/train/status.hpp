/// @file
/// What a step found and decided.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace accel {

/// What the reduction found. The same on every rank.
struct GradientReport {
  double norm = 0;                    ///< The gradients' L2 norm.
  bool finite = true;                 ///< False for an infinity, a NaN, or a value above 1e19.
  std::string_view non_finite = {};   ///< If not, the name of the first such gradient in backward order.
  std::vector<std::size_t> unmarked;  ///< Parameters that no rank marked ready, ascending.
};

enum class Verdict : std::uint8_t {
  update,     ///< The gradients are good.
  overflow,   ///< One is not finite. The step is skipped, and the loss scale backs off.
  empty,      ///< No rank counted anything. The step is skipped.
  requested,  ///< A rank asked for the step to be skipped.
};

/// The same on every rank. `norm` is that of the true mean gradient, before clipping.
struct StepStatus : GradientReport {
  std::uint64_t step = 0;     ///< From 0, counting skipped steps and those before a resume.
  std::uint64_t updates = 0;  ///< Applied before this step. The schedule is read here.
  Verdict verdict = Verdict::update;
  double loss = 0;   ///< The global mean of what the passes reported, or 0 if nothing was counted.
  double count = 0;  ///< The global number of tokens or samples.
  float scale = 1;   ///< The loss scale that this step used.
  std::vector<int> skip_requested_by;
  std::vector<int> stop_requested_by;
};

}  // namespace accel
