/// @file
/// Divides a data set among the ranks. Step k holds the same samples on any rank count, all ranks make the same number
/// of steps, and no sample is repeated or dropped. The position is an argument, so the sampler has no state and
/// allocates nothing.
#pragma once

#include <accel/detail/base/indexed.hpp>
#include <accel/detail/base/log.hpp>
#include <accel/detail/comm/agreement.hpp>
#include <accel/detail/data/permutation.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace accel {

struct SamplerOptions {
  std::size_t size = 0;          ///< Samples in the data set.
  std::size_t global_batch = 0;  ///< Samples in a step, over all ranks. An epoch's last step may have fewer.
  std::size_t micro_batch = 0;   ///< The most samples in one pass, or 0 for a rank's whole share.
  std::uint64_t seed = 0;
  bool shuffle = true;
  bool drop_last = false;  ///< Leave out an epoch's last step if it is short.
  /// Cut each step into micro-batches first and give ranks whole ones, so that they too are the same on any rank count.
  bool fixed_micro_batches = false;
};

namespace detail {

/// The options that decide which samples a step holds, a line each. Checkpoints store this text.
inline std::string describe_order(const SamplerOptions& o) {
  return cat("size = ", o.size, "\nglobal_batch = ", o.global_batch, "\nseed = ", o.seed, "\nshuffle = ", o.shuffle,
             "\ndrop_last = ", o.drop_last, '\n');
}

}  // namespace detail

class DistributedSampler {
 public:
  /// Positions in the data set.
  class Indices : public detail::Indexed<Indices> {
   public:
    Indices(const detail::Permutation& order, std::size_t first, std::size_t size) noexcept
        : order_(order), first_(first), size_(size) {}

    [[nodiscard]] std::size_t size() const noexcept { return size_; }
    [[nodiscard]] std::size_t operator[](std::size_t i) const noexcept { return order_(first_ + i); }
    operator std::vector<std::size_t>() const { return {begin(), end()}; }

   private:
    detail::Permutation order_;
    std::size_t first_;
    std::size_t size_;
  };

  /// The samples of one forward and backward pass. Never empty.
  class Batch {
   public:
    Batch(const Indices& indices, bool last, bool fixed) noexcept : indices_(indices), last_(last), fixed_(fixed) {}

    [[nodiscard]] Indices indices() const noexcept { return indices_; }
    [[nodiscard]] std::size_t size() const noexcept { return indices_.size(); }
    [[nodiscard]] bool is_last() const noexcept { return last_; }    ///< Of this rank, in this step.
    [[nodiscard]] bool is_fixed() const noexcept { return fixed_; }  ///< The same on any rank count.

   private:
    Indices indices_;
    bool last_;
    bool fixed_;
  };

  class Step;
  class Steps;

  /// Needs no group.
  DistributedSampler(int rank, int ranks, const SamplerOptions& options)
      : options_(options), rank_(static_cast<std::size_t>(rank)), ranks_(static_cast<std::size_t>(ranks)) {
    using detail::require;
    require(rank >= 0 && rank < ranks, "DistributedSampler was given rank ", rank, " of ", ranks,
            ". Pass the rank first, from 0, and then the rank count.");
    require(std::max({options.size, options.global_batch, options.micro_batch}) <= largest,
            "DistributedSampler: ", "size, global_batch and micro_batch may be at most 2^60. Is one of them negative?");
    require(options.size > 0 && options.global_batch > 0, "DistributedSampler has size ", options.size,
            " and global_batch ", options.global_batch, ". Both must be above 0.");
    require(steps_per_epoch() > 0, "DistributedSampler: drop_last leaves no step, as size ", options.size,
            " is below global_batch ", options.global_batch, ". Lower global_batch, or turn drop_last off.");
    require(!options.fixed_micro_batches || options.micro_batch > 0,
            "DistributedSampler: fixed_micro_batches needs a micro_batch. Set one that divides global_batch.");
    if (rank == 0) warn_of_idle_ranks();
  }

  /// A collective call, which checks that all ranks have the same options.
  template <class B>
  DistributedSampler(ProcessGroup<B>& group, const SamplerOptions& options,
                     detail::Where where = detail::Where::current())
      : DistributedSampler(group.rank(), group.size(), agreed(group, options, where)) {}

  [[nodiscard]] const SamplerOptions& options() const noexcept { return options_; }

  [[nodiscard]] std::size_t steps_per_epoch() const noexcept {
    return options_.drop_last ? options_.size / options_.global_batch
                              : detail::divide_up(options_.size, options_.global_batch);
  }

  /// Steps are numbered from 0, across epochs.
  [[nodiscard]] Step step(std::size_t index) const noexcept;

  /// The steps from `first` up to but not including `last`.
  [[nodiscard]] Steps steps(std::size_t first, std::size_t last) const noexcept;
  [[nodiscard]] Steps epoch(std::size_t epoch) const noexcept;

 private:
  static constexpr std::size_t largest = std::size_t{1} << 60U;

  template <class B>
  static SamplerOptions agreed(ProcessGroup<B>& group, const SamplerOptions& o, detail::Where where) {
    detail::require_same(group, "the sampler's options",
                         detail::cat(detail::describe_order(o), "micro_batch = ", o.micro_batch,
                                     "\nfixed_micro_batches = ", o.fixed_micro_batches),
                         where);
    return o;
  }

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
};

/// One update's samples, as the range of this rank's batches. There may be none.
class DistributedSampler::Step : public detail::Indexed<Step> {
 public:
  Step(const DistributedSampler& sampler, std::size_t index, bool last) noexcept
      : index_(index),
        epoch_(index / sampler.steps_per_epoch()),
        last_(last),
        fixed_(sampler.options_.fixed_micro_batches) {
    const SamplerOptions& options = sampler.options_;
    const std::size_t within = index % sampler.steps_per_epoch();
    ends_epoch_ = within + 1 == sampler.steps_per_epoch();
    global_size_ = std::min(options.global_batch, options.size - within * options.global_batch);
    if (options.shuffle) order_ = {options.size, detail::mix(options.seed, epoch_)};

    unit_ = options.fixed_micro_batches ? options.micro_batch : 1;
    const std::size_t units = detail::divide_up(global_size_, unit_);
    const std::size_t first_unit = detail::part_begin(units, sampler.ranks_, sampler.rank_);
    units_ = detail::part_begin(units, sampler.ranks_, sampler.rank_ + 1) - first_unit;
    first_ = within * options.global_batch + first_unit * unit_;
    end_ = within * options.global_batch + global_size_;
    batches_ = detail::divide_up(units_, options.micro_batch == 0 ? global_size_ : options.micro_batch / unit_);
  }

  [[nodiscard]] std::size_t index() const noexcept { return index_; }
  [[nodiscard]] std::size_t epoch() const noexcept { return epoch_; }
  [[nodiscard]] bool is_last() const noexcept { return last_; }  ///< Of the `Steps` that it came from.
  [[nodiscard]] bool ends_epoch() const noexcept { return ends_epoch_; }
  [[nodiscard]] std::size_t global_size() const noexcept { return global_size_; }  ///< Samples, over all ranks.

  [[nodiscard]] std::size_t size() const noexcept { return batches_; }
  [[nodiscard]] Batch operator[](std::size_t i) const noexcept {
    const auto edge = [this](std::size_t batch) {
      return std::min(first_ + detail::part_begin(units_, batches_, batch) * unit_, end_);
    };
    return {{order_, edge(i), edge(i + 1) - edge(i)}, i + 1 == batches_, fixed_};
  }

 private:
  std::size_t index_;
  std::size_t epoch_;
  bool last_;
  bool fixed_;
  bool ends_epoch_;
  std::size_t global_size_;
  detail::Permutation order_;
  std::size_t unit_;   // Ranks get whole units: samples, or fixed micro-batches.
  std::size_t units_;  // This rank's.
  std::size_t first_;  // Where they begin, and where the whole step ends, in the epoch's order.
  std::size_t end_;
  std::size_t batches_;
};

class DistributedSampler::Steps : public detail::Indexed<Steps> {
 public:
  Steps(const DistributedSampler& sampler, std::size_t first, std::size_t last) noexcept
      : sampler_(sampler), first_(first), last_(std::max(first, last)) {}

  [[nodiscard]] std::size_t size() const noexcept { return last_ - first_; }
  [[nodiscard]] Step operator[](std::size_t i) const noexcept { return {sampler_, first_ + i, i + 1 == size()}; }

 private:
  DistributedSampler sampler_;
  std::size_t first_;
  std::size_t last_;
};

inline DistributedSampler::Step DistributedSampler::step(std::size_t index) const noexcept {
  return {*this, index, false};
}

inline DistributedSampler::Steps DistributedSampler::steps(std::size_t first, std::size_t last) const noexcept {
  return {*this, first, last};
}

inline DistributedSampler::Steps DistributedSampler::epoch(std::size_t epoch) const noexcept {
  return steps(epoch * steps_per_epoch(), (epoch + 1) * steps_per_epoch());
}

}  // namespace accel
