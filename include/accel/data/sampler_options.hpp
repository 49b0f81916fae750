/// @file
/// What a DistributedSampler is made from.
#pragma once

#include <cstddef>
#include <cstdint>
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

/// For samples of different lengths. Ranks then get equal numbers of tokens, and a pass holds similar lengths.
struct TokenBudget {
  std::vector<std::size_t> lengths = {};  ///< Each sample's tokens.
  /// The tokens in a step, over all ranks, in place of `global_batch`. A step may be off by a sample.
  std::size_t step = 0;
  std::size_t pass = 0;  ///< The most tokens in one pass, or 0 for no limit.
};

}  // namespace accel
