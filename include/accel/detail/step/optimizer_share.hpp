/// @file
/// The part of a model that one optimizer updates, and where its state is. Pure host code, run once.
#pragma once

#include <accel/detail/kernels/optimizers.hpp>
#include <accel/detail/step/bucket_plan.hpp>
#include <accel/train/shard.hpp>

#include <cstddef>
#include <vector>

namespace accel::detail {

/// By gradient, whether one of these parameters has it.
inline std::vector<bool> tensors_of(const BucketPlan& plan, const std::vector<std::size_t>& parameters) {
  const bool all = parameters.size() == 1 && parameters[0] == every_parameter;
  std::vector<bool> tensors(plan.gradients.size(), all);
  if (all) return tensors;
  for (const std::size_t p : parameters) {
    require(p < plan.parameters.size(), "an optimizer was given parameter ", p, ". They are numbered from 0 to ",
            plan.parameters.size() - 1, '.');
    if (!plan.parameters[p].frozen) tensors[plan.gradient_of[p]] = true;
  }
  return tensors;
}

/// The slices of these tensors, with the state of the others taken out.
struct OptimizerShare {
  Shard shard;
  std::vector<std::size_t> shifts;  ///< By gradient: how far its state has moved down, or `not_mine`.

  OptimizerShare(const BucketPlan& plan, const Shard& whole, const std::vector<bool>& tensors) {
    for (const bool mine : tensors) shifts.push_back(mine ? 0 : not_mine);
    std::size_t shift = 0;
    for (Slice slice : whole.slices) {
      const std::size_t tensor = plan.gradient_of[slice.parameter];
      if (!tensors[tensor]) {
        shift += round_up(slice.count, BucketPlan::alignment);
        continue;
      }
      shifts[tensor] = shift;  // A tensor's slices follow one another, so they move alike.
      slice.state -= shift;
      shard.slices.push_back(slice);
    }
    shard.state_size = whole.state_size - shift;
  }
};

}  // namespace accel::detail
