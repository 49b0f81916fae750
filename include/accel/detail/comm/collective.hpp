/// @file
/// What a backend is asked to do, with the memory that it names.
#pragma once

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

/// The memory of each rank's part of a whole. Ranks agree on the parts' sizes, but may cut them into other ranges.
using Parts = std::vector<std::vector<Range>>;

struct Collective {
  Call call;
  const void* send = nullptr;
  void* receive = nullptr;
  std::span<const Range> ranges = {};  ///< If not empty, an all_reduce in place of each, and of nothing else.
  const Parts* parts = nullptr;        ///< If given, a reduce_scatter or all_gather of these, in place.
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
