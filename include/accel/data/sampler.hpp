/// @file
/// Divides a data set among the ranks. The sampler allocates nothing, but for a plan of each epoch if it has a token
/// budget.
#pragma once

#include <accel/data/sampler_options.hpp>
#include <accel/detail/base/indexed.hpp>
#include <accel/detail/base/inline.hpp>
#include <accel/detail/base/log.hpp>
#include <accel/detail/comm/agreement.hpp>
#include <accel/detail/data/epoch_order.hpp>
#include <accel/detail/data/epoch_plan.hpp>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace accel {

namespace detail {

/// The options that decide which samples a step holds, a line each. Checkpoints store this text.
inline std::string describe_order(const SamplerOptions& o) {
  return cat("size = ", o.size, "\nglobal_batch = ", o.global_batch, "\nseed = ", o.seed, "\nshuffle = ", o.shuffle,
             "\ndrop_last = ", o.drop_last, '\n');
}

/// The same for a budget.
ACCEL_INLINE std::string describe_budget(const TokenBudget& budget);

}  // namespace detail

/// Decides which samples each rank trains on in each step. A step holds the same samples on any rank count, all ranks
/// make the same number of steps, and no sample is repeated as padding.
///
/// Loop over `steps(first, last)` to get each Step, and over a step to get each Batch of this rank. The sampler keeps
/// no position, so to resume you only need the number of the step.
class DistributedSampler {
 public:
  /// A range of samples' positions in the data set. It has `begin`, `end` and `empty` too.
  class Indices : public detail::Indexed<Indices> {
   public:
    /// @cond
    Indices(const detail::Permutation& order, std::size_t first, std::size_t size) noexcept
        : order_(order), first_(first), size_(size) {}
    Indices(std::shared_ptr<const detail::EpochPlan> plan, std::size_t pass) noexcept
        : plan_(std::move(plan)), first_(plan_->pass_edges[pass]), size_(plan_->pass_edges[pass + 1] - first_) {}
    /// @endcond

    /// The number of samples.
    [[nodiscard]] std::size_t size() const noexcept { return size_; }

    /// The position in the data set of this range's sample `i`.
    [[nodiscard]] std::size_t operator[](std::size_t i) const noexcept {
      return plan_ ? plan_->samples[first_ + i] : order_(first_ + i);
    }

    /// Copies the positions into a vector.
    operator std::vector<std::size_t>() const { return {begin(), end()}; }

   private:
    detail::Permutation order_;
    std::shared_ptr<const detail::EpochPlan> plan_;  // In place of the order.
    std::size_t first_;
    std::size_t size_;
  };

  /// A micro-batch: the samples of one forward and backward pass on this rank. It is never empty.
  class Batch {
   public:
    /// @private
    Batch(Indices indices, bool last, bool fixed) noexcept : indices_(std::move(indices)), last_(last), fixed_(fixed) {}

    /// The samples' positions in the data set.
    [[nodiscard]] Indices indices() const noexcept { return indices_; }

    /// The number of samples.
    [[nodiscard]] std::size_t size() const noexcept { return indices_.size(); }

    /// Whether this is the rank's last batch in the step.
    [[nodiscard]] bool is_last() const noexcept { return last_; }

    /// Whether the batch is the same on any rank count, as it is with SamplerOptions::fixed_micro_batches.
    [[nodiscard]] bool is_fixed() const noexcept { return fixed_; }

   private:
    Indices indices_;
    bool last_;
    bool fixed_;
  };

  class Step;
  class Steps;

  /// Makes the sampler of rank `rank` out of `ranks`. It needs no group.
  DistributedSampler(int rank, int ranks, const SamplerOptions& options)
      : options_(options), rank_(static_cast<std::size_t>(rank)), ranks_(static_cast<std::size_t>(ranks)) {
    using detail::require;
    require_in_range(rank, ranks);
    require(options.size > 0 && options.global_batch > 0, "DistributedSampler has size ", options.size,
            " and global_batch ", options.global_batch, ". Both must be above 0.");
    set_steps_per_epoch(detail::count_batches(options, 0));
    require(!options.fixed_micro_batches || options.micro_batch > 0,
            "DistributedSampler: fixed_micro_batches needs a micro_batch. Set one that divides global_batch.");
    if (rank == 0) warn_of_idle_ranks();
  }

  /// Makes this rank's sampler. This is a collective call, which checks that all ranks have the same options.
  template <class B>
  DistributedSampler(ProcessGroup<B>& group, const SamplerOptions& options,
                     detail::Where where = detail::Where::current())
      : DistributedSampler(group.rank(), group.size(), agreed(group, options, nullptr, where)) {}

  /// Makes the sampler of rank `rank` out of `ranks`, for samples of different lengths. `options.size` may be left 0.
  ACCEL_INLINE DistributedSampler(int rank, int ranks, const SamplerOptions& options, TokenBudget budget);

  /// Makes this rank's sampler for samples of different lengths. This is a collective call.
  template <class B>
  DistributedSampler(ProcessGroup<B>& group, const SamplerOptions& options, const TokenBudget& budget,
                     detail::Where where = detail::Where::current())
      : DistributedSampler(group.rank(), group.size(), agreed(group, options, &budget, where), budget) {}

  /// The options that it was made with.
  [[nodiscard]] const SamplerOptions& options() const noexcept { return options_; }

  /// The number of steps in a whole epoch.
  [[nodiscard]] std::size_t steps_per_epoch() const noexcept { return steps_per_epoch_; }

  /// The step with this number. Steps are numbered from 0, and the count runs on across epochs.
  [[nodiscard]] Step step(std::size_t index) const;

  /// The steps from `first` up to but not including `last`.
  [[nodiscard]] Steps steps(std::size_t first, std::size_t last) const noexcept;

  /// The steps of one epoch. Epochs are numbered from 0.
  [[nodiscard]] Steps epoch(std::size_t epoch) const noexcept;

  /// @cond
  /// For checkpoints. Like everything that names `detail`, these are not public.

  /// Goes on from where another sampler stopped. The origin's epoch has only the samples from its position on, and no
  /// step if they make none. Earlier epochs are empty, and earlier steps are as they would be without an origin.
  void set_origin(const detail::SamplerOrigin& origin) {
    origin_ = origin;
    steps_in_first_epoch_ = planner_ ? planner_->count_steps(origin.epoch, origin.position)
                                     : detail::count_batches(options_, origin.position);
  }
  [[nodiscard]] const detail::SamplerOrigin& origin() const noexcept { return origin_; }

  /// Where a step begins.
  [[nodiscard]] detail::SamplerOrigin start_of(std::size_t step) const;

  [[nodiscard]] detail::BudgetSettings budget() const { return {pass_tokens_, budget_text_ ? *budget_text_ : ""}; }
  /// @endcond

 private:
  static constexpr std::size_t largest = std::size_t{1} << 60U;

  /// Step `within` of the `steps` that `epoch` has from `position` on.
  struct Place {
    std::size_t epoch, position, steps, within;
  };

  template <class B>
  static SamplerOptions agreed(ProcessGroup<B>& group, const SamplerOptions& o, const TokenBudget* budget,
                               detail::Where where) {
    std::string text = detail::cat(detail::describe_order(o), "micro_batch = ", o.micro_batch,
                                   "\nfixed_micro_batches = ", o.fixed_micro_batches);
    if (budget != nullptr)
      text += detail::cat('\n', detail::describe_budget(*budget), "tokens in a pass = ", budget->pass);
    detail::require_same(group, "the sampler's options", text, where);
    return o;
  }

  void require_in_range(int rank, int ranks) const {
    detail::require(rank >= 0 && rank < ranks, "DistributedSampler was given rank ", rank, " of ", ranks,
                    ". Pass the rank first, from 0, and then the rank count.");
    detail::require(std::max({options_.size, options_.global_batch, options_.micro_batch}) <= largest,
                    "DistributedSampler: size, global_batch and micro_batch may be at most 2^60. ",
                    "Is one of them negative?");
  }

  void set_steps_per_epoch(std::size_t steps) {
    detail::require(steps > 0, "DistributedSampler: drop_last leaves no step, as size ", options_.size,
                    " is below global_batch ", options_.global_batch, ". Lower global_batch, or turn drop_last off.");
    steps_per_epoch_ = steps_in_first_epoch_ = steps;
  }

  [[nodiscard]] Place place_of(std::size_t step) const noexcept {
    std::size_t epoch = 0;
    if (step >= origin_.step) {
      step -= origin_.step;
      if (step < steps_in_first_epoch_) return {origin_.epoch, origin_.position, steps_in_first_epoch_, step};
      step -= steps_in_first_epoch_;
      epoch = origin_.epoch + 1;
    }
    return {epoch + step / steps_per_epoch_, 0, steps_per_epoch_, step % steps_per_epoch_};
  }

  [[nodiscard]] std::size_t first_step_of(std::size_t epoch) const noexcept {
    if (epoch <= origin_.epoch) return origin_.step;
    return origin_.step + steps_in_first_epoch_ + (epoch - origin_.epoch - 1) * steps_per_epoch_;
  }

  ACCEL_INLINE void warn_of_small_budget(std::size_t tokens) const;

  void warn_of_idle_ranks() const {
    const bool fixed = options_.fixed_micro_batches;
    const std::size_t units = detail::divide_up(options_.global_batch, fixed ? options_.micro_batch : 1);
    if (units >= ranks_ && (!fixed || units % ranks_ == 0)) return;
    detail::warn("a step has ", units, fixed ? " micro-batches" : " samples", " for ", ranks_, " ranks, so ",
                 ranks_ - units % ranks_, " will be idle", units < ranks_ ? "" : " for part of it",
                 ". Make the number a multiple of the rank count.");
  }

  SamplerOptions options_;
  std::size_t rank_;
  std::size_t ranks_;
  std::size_t steps_per_epoch_ = 0;
  detail::SamplerOrigin origin_;
  std::size_t steps_in_first_epoch_ = 0;
  // These are for a budget. Copies share them, so that making one allocates nothing.
  std::shared_ptr<detail::EpochPlanner> planner_;
  std::shared_ptr<const std::string> budget_text_;
  std::size_t pass_tokens_ = 0;
};

/// One training step, as the range of this rank's batches in it. A rank may have none, and must still call
/// DataParallel::step. It has `begin`, `end` and `empty` too.
class DistributedSampler::Step : public detail::Indexed<Step> {
 public:
  /// @private
  Step(const DistributedSampler& sampler, std::size_t index, bool last)
      : index_(index), last_(last), fixed_(sampler.options_.fixed_micro_batches) {
    const SamplerOptions& options = sampler.options_;
    const Place place = sampler.place_of(index);
    epoch_ = place.epoch;
    ends_epoch_ = place.within + 1 == place.steps;
    if (sampler.planner_) {
      plan_ = sampler.planner_->plan(epoch_, place.position);
      const detail::EpochPlan::Step& planned = plan_->steps[place.within];
      position_ = planned.position;
      global_size_ = planned.samples;
      global_tokens_ = planned.tokens;
      first_ = planned.first_pass;
      batches_ = planned.passes;
      return;
    }
    position_ = place.position + place.within * options.global_batch;
    global_size_ = std::min(options.global_batch, options.size - position_);
    order_ = detail::order_of_epoch(options, epoch_);

    unit_ = options.fixed_micro_batches ? options.micro_batch : 1;
    const std::size_t units = detail::divide_up(global_size_, unit_);
    const std::size_t first_unit = detail::part_begin(units, sampler.ranks_, sampler.rank_);
    units_ = detail::part_begin(units, sampler.ranks_, sampler.rank_ + 1) - first_unit;
    first_ = position_ + first_unit * unit_;
    batches_ = detail::divide_up(units_, options.micro_batch == 0 ? global_size_ : options.micro_batch / unit_);
  }

  /// The step's number, from 0 and across epochs.
  [[nodiscard]] std::size_t index() const noexcept { return index_; }

  /// The epoch that it belongs to, from 0.
  [[nodiscard]] std::size_t epoch() const noexcept { return epoch_; }

  /// Whether it is the last of the Steps that it came from.
  [[nodiscard]] bool is_last() const noexcept { return last_; }

  /// Whether it is the last step of its epoch.
  [[nodiscard]] bool ends_epoch() const noexcept { return ends_epoch_; }

  /// The number of its samples, over all ranks.
  [[nodiscard]] std::size_t global_size() const noexcept { return global_size_; }

  /// The number of its tokens, over all ranks. It is 0 without a TokenBudget.
  [[nodiscard]] std::size_t global_tokens() const noexcept { return global_tokens_; }

  /// The number of this rank's batches.
  [[nodiscard]] std::size_t size() const noexcept { return batches_; }

  /// This rank's batch `i`.
  [[nodiscard]] Batch operator[](std::size_t i) const noexcept {
    if (plan_) return {{plan_, first_ + i}, i + 1 == batches_, fixed_};
    const auto edge = [this](std::size_t batch) {
      return std::min(first_ + detail::part_begin(units_, batches_, batch) * unit_, position_ + global_size_);
    };
    return {{order_, edge(i), edge(i + 1) - edge(i)}, i + 1 == batches_, fixed_};
  }

 private:
  friend DistributedSampler;

  std::size_t index_;
  std::size_t epoch_;
  bool last_;
  bool fixed_;
  bool ends_epoch_;
  std::size_t position_;  // Where the whole step begins in the epoch's order.
  std::size_t global_size_;
  std::size_t global_tokens_ = 0;
  std::shared_ptr<const detail::EpochPlan> plan_;  // In place of the next three.
  detail::Permutation order_;
  std::size_t unit_ = 0;   // Ranks get whole units: samples, or fixed micro-batches.
  std::size_t units_ = 0;  // This rank's.
  std::size_t first_;      // Where they begin in the order, or the first pass in the plan.
  std::size_t batches_;
};

/// A range of consecutive steps. It has `begin`, `end` and `empty` too.
class DistributedSampler::Steps : public detail::Indexed<Steps> {
 public:
  /// @private
  Steps(DistributedSampler sampler, std::size_t first, std::size_t last) noexcept
      : sampler_(std::move(sampler)), first_(first), last_(std::max(first, last)) {}

  /// The number of steps.
  [[nodiscard]] std::size_t size() const noexcept { return last_ - first_; }

  /// Step `i` of this range, counted from its first.
  [[nodiscard]] Step operator[](std::size_t i) const { return {sampler_, first_ + i, i + 1 == size()}; }

 private:
  DistributedSampler sampler_;
  std::size_t first_;
  std::size_t last_;
};

inline DistributedSampler::Step DistributedSampler::step(std::size_t index) const { return {*this, index, false}; }

inline DistributedSampler::Steps DistributedSampler::steps(std::size_t first, std::size_t last) const noexcept {
  return {*this, first, last};
}

inline DistributedSampler::Steps DistributedSampler::epoch(std::size_t epoch) const noexcept {
  return steps(first_step_of(epoch), first_step_of(epoch + 1));
}

/// @cond
inline detail::SamplerOrigin DistributedSampler::start_of(std::size_t step) const {
  const Step found = this->step(step);
  return {step, found.epoch_, found.position_};
}
/// @endcond

namespace detail {

/// The part of `describe_order` that the program chose: the options and the token budget.
inline std::string describe_settings(const DistributedSampler& sampler) {
  return describe_order(sampler.options()) + sampler.budget().text;
}

/// All that decides which samples a sampler's steps hold.
inline std::string describe_order(const DistributedSampler& sampler) {
  std::string text = describe_settings(sampler);
  const SamplerOrigin& from = sampler.origin();
  if (from == SamplerOrigin{}) return text;
  return cat(text, "origin = step ", from.step, " at sample ", from.position, " of epoch ", from.epoch, '\n');
}

}  // namespace detail
}  // namespace accel

#ifndef ACCEL_COMPILED
#include <accel/detail/data/sampler-inl.hpp>
#endif
