/// @file
/// What a DistributedSampler is made from.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace accel {

/// The options of a DistributedSampler.
struct SamplerOptions {
  std::size_t size = 0;          ///< The number of samples in the data set.
  std::size_t global_batch = 0;  ///< The samples in a step, over all ranks. An epoch's last step may have fewer.
  /// The most samples in one forward and backward pass. A rank with more makes several passes and accumulates their
  /// gradients. With 0, it takes all of its samples in one pass.
  std::size_t micro_batch = 0;
  std::uint64_t seed = 0;  ///< The seed of the shuffle.
  bool shuffle = true;     ///< Take the samples in a new random order in each epoch.
  bool drop_last = false;  ///< Leave out an epoch's last step if it has fewer samples than `global_batch`.
  /// Cut each step into micro-batches first, and give each rank whole ones. The micro-batches are then the same on any
  /// rank count, as DataParallelOptions::reproducible needs.
  bool fixed_micro_batches = false;
};

/// Makes a DistributedSampler count tokens, for samples of different lengths. Ranks then get about equal numbers of
/// tokens, and a pass holds samples of similar length.
struct TokenBudget {
  std::vector<std::size_t> lengths = {};  ///< The number of tokens in each sample.
  /// The tokens in a step, over all ranks, to within one sample. Set either this or SamplerOptions::global_batch.
  std::size_t step = 0;
  std::size_t pass = 0;  ///< The most tokens in one pass, or 0 for no limit.
};

}  // namespace accel
