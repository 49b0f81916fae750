/// @file
/// An epoch's order, and its steps where they are counted in samples.
#pragma once

#include <accel/data/sampler_options.hpp>
#include <accel/detail/data/permutation.hpp>

#include <algorithm>
#include <cstddef>

namespace accel::detail {

inline Permutation order_of_epoch(const SamplerOptions& options, std::size_t epoch) noexcept {
  return options.shuffle ? Permutation(options.size, mix(options.seed, epoch)) : Permutation();
}

/// The steps of `global_batch` samples that an epoch has from `position` on.
inline std::size_t count_batches(const SamplerOptions& options, std::size_t position) noexcept {
  const std::size_t left = options.size - std::min(position, options.size);
  return options.drop_last ? left / options.global_batch : divide_up(left, options.global_batch);
}

}  // namespace accel::detail
