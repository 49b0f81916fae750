/// @file
/// What a sampler with a token budget looks its steps up in. The planner is behind an interface, so that a program
/// without a budget does not compile it.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

namespace accel::detail {

/// The run's step `step` begins at sample `position` of the order of `epoch`.
struct SamplerOrigin {
  std::size_t step = 0;
  std::size_t epoch = 0;
  std::size_t position = 0;

  bool operator==(const SamplerOrigin&) const = default;
};

/// What a checkpoint keeps of a token budget.
struct BudgetSettings {
  std::size_t pass_tokens;  ///< 0 for no limit.
  std::string text;         ///< What decides the steps' samples, a line each.
};

/// One rank's passes in an epoch.
struct EpochPlan {
  struct Step {
    std::size_t position;  ///< In the epoch's order.
    std::size_t samples;   ///< These two are over all ranks.
    std::size_t tokens;
    std::size_t first_pass;
    std::size_t passes;
  };

  std::vector<Step> steps;
  std::vector<std::size_t> pass_edges;  ///< Pass i has the `samples` from edge i up to edge i + 1.
  std::vector<std::size_t> samples;
};

/// Both calls are about what is left of an epoch from `position` on. Any thread may make them.
class EpochPlanner {
 public:
  virtual ~EpochPlanner() = default;

  [[nodiscard]] virtual std::size_t count_steps(std::size_t epoch, std::size_t position) const = 0;
  [[nodiscard]] virtual std::shared_ptr<const EpochPlan> plan(std::size_t epoch, std::size_t position) = 0;
};

}  // namespace accel::detail
