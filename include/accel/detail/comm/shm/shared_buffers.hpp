/// @file
/// Buffers that all ranks of a host have mapped. The ranks' parts of one lie a fixed distance apart, so a peer's data
/// is at a known offset from this rank's own.
#pragma once

#include <accel/detail/comm/shm/range_cursor.hpp>
#include <accel/detail/comm/shm/region.hpp>

#include <sys/resource.h>
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace accel::detail {

class SharedBuffers {
 public:
  /// Where an operand is. Ranks have equal keys if their operands are the same places of one buffer.
  struct Placement {
    std::uint64_t key = 0;      ///< 0 if it is not within one buffer.
    std::ptrdiff_t stride = 0;  ///< From one rank's part to the next one's.
  };

  explicit SharedBuffers(GroupContext& group) noexcept : group_(group) {}

  /// A collective call of a group on one host, with no call in flight. Gives this rank `bytes` of zeroes, where no rank
  /// has more than `most`. Returns null on all ranks if the limits of any process forbid it.
  std::shared_ptr<void> allocate(std::size_t bytes, std::size_t most) {
    const std::size_t stride = round_up(most, most < huge_page_bytes ? 4096 : huge_page_bytes);
    const std::size_t total = stride * static_cast<std::size_t>(group_.world().size);
    const auto votes = group_.all_gather_text(is_allowed(total) ? "" : "no", SharedRegion::purpose);
    if (std::find(votes.begin(), votes.end(), "no") != votes.end()) return nullptr;
    const std::size_t first = stride * static_cast<std::size_t>(group_.world().rank);
    const auto region = std::make_shared<SharedRegion>(group_, total, first, bytes);
    std::erase_if(buffers_, [](const Entry& one) { return one.region.expired(); });
    buffers_.push_back({region, region->data() + first, bytes, stride, ++made_});
    return {region, region->data() + first};
  }

  /// The same on all ranks, which may each destroy a buffer when they like.
  [[nodiscard]] bool ever_made() const noexcept { return made_ != 0; }

  [[nodiscard]] Placement locate(std::span<const RangeCursor> operand) const noexcept {
    const Entry* home = nullptr;
    std::uint64_t key = 0;
    bool inside = true;
    for (RangeCursor cursor : operand) {
      cursor.advance(cursor.left(), [&](const std::byte* data, std::size_t /*at*/, std::size_t size) {
        if (home == nullptr && inside) home = find(data, size);
        inside = inside && home != nullptr && home->holds(data, size);
        if (inside) key = mix(key + size, static_cast<std::uint64_t>(data - home->data));
      });
    }
    if (home == nullptr || !inside) return {};
    return {mix(key, home->number) | 1U, static_cast<std::ptrdiff_t>(home->stride)};
  }

 private:
  struct Entry {
    std::weak_ptr<SharedRegion> region;
    const std::byte* data;  ///< This rank's part.
    std::size_t bytes;
    std::size_t stride;
    std::uint64_t number;

    [[nodiscard]] bool holds(const std::byte* first, std::size_t size) const noexcept {
      const std::size_t at = reinterpret_cast<std::uintptr_t>(first) - reinterpret_cast<std::uintptr_t>(data);
      return at < bytes && size <= bytes - at;
    }
  };

  /// Shared memory counts as a file. All ranks' parts would count against a limit on the address space, and none
  /// against a limit on data.
  static bool is_allowed(std::size_t bytes) noexcept {
    const auto limit = [](auto resource) {
      rlimit values{};
      (void)::getrlimit(resource, &values);
      return values.rlim_cur;
    };
    return limit(RLIMIT_FSIZE) >= bytes && limit(RLIMIT_AS) == RLIM_INFINITY && limit(RLIMIT_DATA) == RLIM_INFINITY;
  }

  [[nodiscard]] const Entry* find(const std::byte* data, std::size_t size) const noexcept {
    for (const Entry& one : buffers_) {
      if (one.holds(data, size) && !one.region.expired()) return &one;
    }
    return nullptr;
  }

  GroupContext& group_;
  std::vector<Entry> buffers_;
  std::uint64_t made_ = 0;
};

}  // namespace accel::detail
