/// @file
/// Deals whole tensors to ranks, for optimizers that need them whole. Pure host code, run once.
#pragma once

#include <accel/detail/base/sort.hpp>
#include <accel/detail/kernels/segment.hpp>

#include <algorithm>
#include <cstddef>
#include <vector>

namespace accel::detail {

/// The rank of each tensor. The largest goes first, each to the rank that has least, so no rank has more than 1/N and
/// one tensor. Neighbours go together while that is under a segment, since each change of owner costs a collective.
inline std::vector<std::size_t> deal_tensors(const std::vector<std::size_t>& sizes, std::size_t ranks) {
  std::vector<std::size_t> lot_of;
  std::vector<std::size_t> lots;  // Their sizes.
  std::size_t joined = segment_size;
  for (const std::size_t size : sizes) {
    joined += size;
    if (joined >= segment_size) {
      lots.push_back(0);
      joined = 0;
    }
    lots.back() += size;
    lot_of.push_back(lots.size() - 1);
  }
  std::vector<std::size_t> loads(ranks);
  std::vector<std::size_t> rank_of(lots.size());
  for (const std::size_t lot : order_by(lots.size(), [&](std::size_t i) { return ~lots[i]; })) {
    rank_of[lot] = static_cast<std::size_t>(std::min_element(loads.begin(), loads.end()) - loads.begin());
    loads[rank_of[lot]] += lots[lot];
  }
  for (std::size_t& lot : lot_of) lot = rank_of[lot];
  return lot_of;
}

}  // namespace accel::detail
