/// @file
/// Deals a step's samples to the ranks, and cuts one rank's into passes. The largest that is left goes to the rank with
/// the fewest tokens, so ranks end up apart by no more than one of what was dealt. Checkpoints of reproducible runs
/// depend on the fixed passes never changing.
#pragma once

#include <accel/data/sampler_options.hpp>
#include <accel/detail/base/sort.hpp>
#include <accel/detail/data/epoch_plan.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace accel::detail {

class Dealer {
  using Numbers = std::vector<std::size_t>;

 public:
  Dealer(const SamplerOptions& options, const TokenBudget& budget, std::size_t rank, std::size_t ranks) noexcept
      : options_(options), budget_(budget), rank_(rank), ranks_(ranks) {}

  /// Adds this rank's passes over a step's `samples` to `plan`.
  void deal(std::span<const std::size_t> samples, EpochPlan& plan) const {
    Numbers sorted = largest_first(lengths_of(samples));
    for (std::size_t& sample : sorted) sample = samples[sample];
    const auto add_pass = [&plan](const Numbers& from, std::size_t begin, std::size_t end) {
      for (std::size_t i = begin; i < end; ++i) plan.samples.push_back(from[i]);
      plan.pass_edges.push_back(plan.samples.size());
    };
    if (options_.fixed_micro_batches) {
      const Passes passes = cut(sorted);
      for (const std::size_t p : own_share(passes.tokens)) add_pass(sorted, passes.edges[p], passes.edges[p + 1]);
    } else {
      Numbers mine = own_share(lengths_of(sorted));
      for (std::size_t& sample : mine) sample = sorted[sample];
      const Passes passes = cut(mine);
      for (std::size_t p = 0; p < passes.tokens.size(); ++p) add_pass(mine, passes.edges[p], passes.edges[p + 1]);
    }
  }

 private:
  struct Passes {
    Numbers edges;
    Numbers tokens;
  };

  [[nodiscard]] Numbers lengths_of(std::span<const std::size_t> samples) const {
    Numbers lengths(samples.size());
    for (std::size_t i = 0; i < samples.size(); ++i) lengths[i] = budget_.lengths[samples[i]];
    return lengths;
  }

  static Numbers largest_first(const Numbers& sizes) {
    return order_by(sizes.size(), [&sizes](std::size_t i) { return SIZE_MAX - sizes[i]; });
  }

  /// Fills one pass after another.
  [[nodiscard]] Passes cut(const Numbers& samples) const {
    Passes passes;
    for (std::size_t i = 0; i < samples.size(); ++i) {
      const std::size_t length = budget_.lengths[samples[i]];
      if (i == 0 || i - passes.edges.back() == options_.micro_batch ||
          (budget_.pass > 0 && passes.tokens.back() + length > budget_.pass)) {
        passes.edges.push_back(i);
        passes.tokens.push_back(0);
      }
      passes.tokens.back() += length;
    }
    passes.edges.push_back(samples.size());
    return passes;
  }

  /// The positions in `sizes` that go to this rank, largest first.
  [[nodiscard]] Numbers own_share(const Numbers& sizes) const {
    struct Load {
      std::size_t tokens, items, rank;
    };
    const auto is_busier = [](const Load& a, const Load& b) {
      if (a.tokens != b.tokens) return a.tokens > b.tokens;
      return a.items != b.items ? a.items > b.items : a.rank > b.rank;
    };
    std::vector<Load> heap(std::min(ranks_, sizes.size()));
    for (std::size_t rank = 0; rank < heap.size(); ++rank) heap[rank].rank = rank;
    Numbers mine;
    for (const std::size_t i : largest_first(sizes)) {
      std::pop_heap(heap.begin(), heap.end(), is_busier);
      Load& least = heap.back();
      least.tokens += sizes[i];
      ++least.items;
      if (least.rank == rank_) mine.push_back(i);
      std::push_heap(heap.begin(), heap.end(), is_busier);
    }
    return mine;
  }

  const SamplerOptions& options_;
  const TokenBudget& budget_;
  std::size_t rank_;
  std::size_t ranks_;
};

}  // namespace accel::detail
