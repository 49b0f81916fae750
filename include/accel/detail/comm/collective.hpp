/// @file
/// What a backend is asked to do, with the memory that it names.
#pragma once

#include <accel/core/view.hpp>
#include <accel/detail/control/call.hpp>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace accel::detail {

struct Range {
  void* data;
  std::size_t count;
};

/// Adds `count` elements at `place` to a list, as a part of its last range if they follow that.
inline void append_range(std::vector<Range>& ranges, AnyPointer place, std::size_t count) {
  if (ranges.empty() || (AnyPointer(ranges.back().data, place.type) + ranges.back().count).address != place.address) {
    ranges.push_back({place.address, 0});
  }
  ranges.back().count += count;
}

/// The memory of each rank's part of a whole. Ranks agree on the parts' sizes, but may cut them into other ranges.
using Parts = std::vector<std::vector<Range>>;

struct Collective {
  Call call;
  const void* send = nullptr;
  void* receive = nullptr;
  std::span<const Range> ranges = {};  ///< If not empty, an all_reduce in place of each, and of nothing else.
  const Parts* parts = nullptr;        ///< If given, a reduce_scatter or all_gather of these, in place.
  bool outlasts_cache = false;  ///< A hint: what an all_gather receives is not read before the cache has lost it.
};

/// One message of a batch, to or from another rank.
struct PeerTransfer {
  Call call;  ///< Its own, or that of the collective which it is a part of.
  int peer = 0;
  bool receives = false;
  std::byte* data = nullptr;
  std::size_t bytes = 0;
  bool on_host = false;

  /// Equal for a send and its receive only if the two agree about it and about all before it.
  std::uint64_t tag = 0;
};

}  // namespace accel::detail
