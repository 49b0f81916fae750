/// @file
/// The sample order of PyTorch's DistributedSampler, for matching a run that was made with it. Unlike accel's own it
/// takes O(size) memory, depends on the rank count, and pads by repeating samples.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/base/bits.hpp>
#include <accel/detail/data/mersenne_twister.hpp>

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace accel {

struct TorchSamplerOptions {
  std::size_t size = 0;
  std::uint64_t seed = 0;
  std::uint64_t epoch = 0;
  bool shuffle = true;
  bool drop_last = false;
};

/// What `list(DistributedSampler(...))` gives on `rank` after `set_epoch(epoch)`.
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
