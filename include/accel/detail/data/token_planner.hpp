/// @file
/// Plans an epoch by its samples' lengths. Steps are consecutive runs of the epoch's order, cut where the tokens so far
/// are nearest to a multiple of the mean step. So they depend on no rank count, and every whole epoch has equally many.
/// Checkpoints depend on these cuts never changing. A plan takes O(n log n) time, and the last two are kept.
#pragma once

#include <accel/detail/data/dealer.hpp>
#include <accel/detail/data/epoch_order.hpp>
#include <accel/detail/data/epoch_plan.hpp>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace accel::detail {

class TokenPlanner final : public EpochPlanner {
 public:
  TokenPlanner(const SamplerOptions& options, TokenBudget budget, std::size_t rank, std::size_t ranks)
      : options_(options), budget_(std::move(budget)), dealer_(options_, budget_, rank, ranks) {}

  [[nodiscard]] std::size_t count_steps(std::size_t epoch, std::size_t position) const override {
    if (budget_.step == 0) return count_batches(options_, position);
    return position < options_.size ? steps_for(tokens_from(epoch, position)) : 0;
  }

  [[nodiscard]] std::shared_ptr<const EpochPlan> plan(std::size_t epoch, std::size_t position) override {
    const std::lock_guard lock(mutex_);
    if (!newest_.is(epoch, position)) std::swap(newest_, older_);
    if (!newest_.is(epoch, position)) newest_ = {epoch, position, make_plan(epoch, position)};
    return newest_.plan;
  }

 private:
  struct Kept {
    std::size_t epoch = 0;
    std::size_t position = 0;
    std::shared_ptr<const EpochPlan> plan;

    [[nodiscard]] bool is(std::size_t e, std::size_t p) const noexcept { return plan && epoch == e && position == p; }
  };

  [[nodiscard]] std::size_t steps_for(std::size_t tokens) const noexcept {
    return std::max<std::size_t>(divide_up(tokens, budget_.step), 1);
  }

  [[nodiscard]] std::size_t tokens_from(std::size_t epoch, std::size_t position) const noexcept {
    const Permutation order = position == 0 ? Permutation() : order_of_epoch(options_, epoch);
    std::size_t tokens = 0;
    for (std::size_t i = position; i < options_.size; ++i) tokens += budget_.lengths[order(i)];
    return tokens;
  }

  [[nodiscard]] std::shared_ptr<const EpochPlan> make_plan(std::size_t epoch, std::size_t position) const {
    const Permutation order = order_of_epoch(options_, epoch);
    const std::size_t total = tokens_from(epoch, position);
    const std::size_t steps = budget_.step == 0 ? count_batches(options_, position) : steps_for(total);
    const auto plan = std::make_shared<EpochPlan>();
    plan->pass_edges.push_back(0);
    std::vector<std::size_t> samples;
    for (std::size_t step = 0, done = 0; step < steps; ++step) {
      const std::size_t later = steps - 1 - step;
      const std::size_t goal = part_begin(total, steps, step + 1);
      // No sample is longer than a step, so there are enough to leave one for each later step.
      const std::size_t end =
          budget_.step == 0 ? std::min(position + options_.global_batch, options_.size) : options_.size - later;
      const bool may_end_early = budget_.step > 0 && later > 0;
      const std::size_t before = done;
      samples.clear();
      for (std::size_t i = position; i < end; ++i) {
        const std::size_t sample = order(i);
        if (may_end_early && !samples.empty() && 2 * done + budget_.lengths[sample] > 2 * goal) break;
        samples.push_back(sample);
        done += budget_.lengths[sample];
      }
      const std::size_t edges = plan->pass_edges.size();
      dealer_.deal(samples, *plan);
      plan->steps.push_back({position, samples.size(), done - before, edges - 1, plan->pass_edges.size() - edges});
      position += samples.size();
    }
    return plan;
  }

  SamplerOptions options_;
  TokenBudget budget_;
  Dealer dealer_;
  std::mutex mutex_;
  Kept newest_;
  Kept older_;
};

}  // namespace accel::detail
