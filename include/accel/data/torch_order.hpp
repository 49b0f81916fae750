/// @file
/// The sample order of PyTorch's DistributedSampler.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/base/bits.hpp>
#include <accel/detail/data/mersenne_twister.hpp>

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace accel {

/// The options of `torch_sampler_order`, which mean what they do in PyTorch.
struct TorchSamplerOptions {
  std::size_t size = 0;     ///< The number of samples in the data set.
  std::uint64_t seed = 0;   ///< The seed of the shuffle.
  std::uint64_t epoch = 0;  ///< What you would pass to `set_epoch`.
  bool shuffle = true;      ///< Take the samples in a random order.
  bool drop_last = false;   ///< Make the ranks' shares equal by dropping samples, and not by repeating some.
};

/// The samples that PyTorch's distributed sampler gives `rank` in one epoch, for matching a run that was made with it.
/// Unlike accel's own order, it depends on the rank count, repeats samples as padding, and takes memory for each
/// sample.
inline std::vector<std::size_t> torch_sampler_order(int rank, int ranks, const TorchSamplerOptions& options) {
  constexpr std::size_t largest = 0xFFFFFFFFU / 20 - 1;  // Past this, PyTorch shuffles in another way.
  detail::require(rank >= 0 && rank < ranks, "torch_sampler_order was given rank ", rank, " of ", ranks,
                  ". Pass the rank first, from 0, and then the rank count.");
  detail::require(options.size <= largest, "torch_sampler_order takes at most ", largest, " samples, not ",
                  options.size, ". Use DistributedSampler, which has no such limit.");
  std::vector<std::uint32_t> order(options.size);
  for (std::uint32_t i = 0; i < order.size(); ++i) order[i] = i;
  detail::MersenneTwister random(static_cast<std::uint32_t>(options.seed + options.epoch));
  for (std::size_t i = 0; options.shuffle && i + 1 < order.size(); ++i) {
    std::swap(order[i], order[i + random() % (order.size() - i)]);
  }
  const auto stride = static_cast<std::size_t>(ranks);
  std::vector<std::size_t> mine(options.drop_last ? options.size / stride : detail::divide_up(options.size, stride));
  for (std::size_t i = 0; i < mine.size(); ++i) {
    mine[i] = order[(static_cast<std::size_t>(rank) + i * stride) % order.size()];
  }
  return mine;
}

}  // namespace accel
