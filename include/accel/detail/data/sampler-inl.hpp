/// @file
/// The bodies of a DistributedSampler with a token budget.
#pragma once

#include <accel/data/sampler.hpp>
#include <accel/detail/base/inline.hpp>
#include <accel/detail/data/token_planner.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

namespace accel {

ACCEL_INLINE std::string detail::describe_budget(const TokenBudget& budget) {
  std::uint64_t digest = 0;
  std::size_t tokens = 0;
  for (const std::size_t length : budget.lengths) {
    digest = mix(digest, length);
    tokens += length;
  }
  return cat("tokens in a step = ", budget.step, "\nlengths = ", tokens, " tokens in ",
             counted(budget.lengths.size(), "sample"), ", with hash ", digest, '\n');
}

ACCEL_INLINE DistributedSampler::DistributedSampler(int rank, int ranks, const SamplerOptions& options,
                                                    TokenBudget budget)
    : options_(options),
      rank_(static_cast<std::size_t>(rank)),
      ranks_(static_cast<std::size_t>(ranks)),
      budget_text_(std::make_shared<const std::string>(detail::describe_budget(budget))),
      pass_tokens_(budget.pass) {
  using detail::require;
  if (options_.size == 0) options_.size = budget.lengths.size();
  require_in_range(rank, ranks);
  require(options_.size > 0 && options_.size == budget.lengths.size(), "DistributedSampler has size ", options_.size,
          " and ", detail::counted(budget.lengths.size(), "length"), ". Give the length of every sample.");
  require(std::max(budget.step, budget.pass) <= largest,
          "DistributedSampler: the budget's step and pass may be at most 2^60. Is one of them negative?");
  require((options.global_batch > 0) != (budget.step > 0), "DistributedSampler has global_batch ", options.global_batch,
          " and a budget of ", budget.step, " tokens for a step. Set one of them, and leave the other 0.");
  require(budget.step == 0 || !options.drop_last,
          "DistributedSampler: steps by tokens are all about equal, so drop_last has none to drop. Turn it off.");
  require(!options.fixed_micro_batches || options.micro_batch > 0 || budget.pass > 0,
          "DistributedSampler: fixed_micro_batches needs a limit for a pass. Set the budget's pass, or micro_batch.");
  std::size_t tokens = 0;
  for (std::size_t sample = 0; sample < options_.size; ++sample) {
    const std::size_t length = budget.lengths[sample];
    require(length <= largest - tokens, "DistributedSampler: the lengths pass 2^60 tokens at sample ", sample,
            ". Is its length negative?");
    tokens += length;
    for (const auto& [limit, unit] : {std::pair(budget.pass, "pass"), std::pair(budget.step, "step")}) {
      require(limit == 0 || length <= limit, "DistributedSampler: sample ", sample, " has ", length,
              " tokens, and the budget for a ", unit, " is ", limit,
              ". Raise the budget, or shorten the sample or leave it out.");
    }
  }
  planner_ = std::make_shared<detail::TokenPlanner>(options_, std::move(budget), rank_, ranks_);
  set_steps_per_epoch(planner_->count_steps(0, 0));
  if (rank == 0) warn_of_small_budget(tokens);
}

ACCEL_INLINE void DistributedSampler::warn_of_small_budget(std::size_t tokens) const {
  using detail::divide_up;
  const bool fixed = options_.fixed_micro_batches;
  std::size_t units = options_.global_batch > 0 ? options_.global_batch : divide_up(options_.size, steps_per_epoch_);
  if (fixed) {
    units = std::max(options_.micro_batch > 0 ? divide_up(units, options_.micro_batch) : 1,
                     pass_tokens_ > 0 ? divide_up(tokens / steps_per_epoch_, pass_tokens_) : 1);
  }
  if (units >= ranks_) return;
  detail::warn("a step has about ", units, fixed ? " micro-batches" : " samples", " for ", ranks_,
               " ranks, so some will be idle. Make ", fixed ? "the passes smaller or " : "", "the steps larger.");
}

}  // namespace accel
