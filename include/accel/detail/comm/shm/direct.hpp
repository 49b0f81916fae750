/// @file
/// The collectives on shared buffers, where a rank reads its peers' data where it lies. Each is two rounds: in the
/// first the ranks learn that all have their operands at the same places, and after the second no rank touches
/// another's. Sums are in rank order, so they have the bits of the staged ones.
#pragma once

#include <accel/detail/comm/shm/combine.hpp>
#include <accel/detail/comm/shm/rounds.hpp>
#include <accel/detail/comm/shm/shared_buffers.hpp>
#include <accel/detail/device/cpu/streaming_copy.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

namespace accel::detail {

/// Each call returns false, on all ranks and with nothing done, if it has to be staged.
class DirectCollectives {
 public:
  /// Below this many bytes, staging's one round beats two.
  static constexpr std::size_t least_bytes = std::size_t{8} << 10U;

  DirectCollectives(GroupContext& group, Rounds& rounds, Simd simd)
      : rounds_(rounds), buffers_(group), sources_(rounds.ranks()), simd_(simd) {}

  [[nodiscard]] SharedBuffers& buffers() noexcept { return buffers_; }

  /// Whether a call is worth a try, by the `bytes` of a rank's part. The answer is the same on all ranks.
  [[nodiscard]] bool suits(const Call& call, std::size_t bytes) const noexcept {
    if (bytes < least_bytes || !buffers_.ever_made()) return false;
    constexpr std::size_t kib = 1024;
    // A round of more ranks costs more. A staged copy reads a large source from memory once, and not once for each
    // rank.
    if (rounds_.ranks() == 2) return call.reduces() || bytes <= 4096 * kib;
    if (call.operation == Operation::all_reduce) return bytes >= 16 * kib;
    return bytes >= 64 * kib && (call.reduces() || bytes <= 512 * kib);
  }

  /// Each rank adds up one share, and writes it to all.
  bool all_reduce(const Call& call, RangeCursor send, RangeCursor receive) {
    const Placement from = buffers_.locate({&send, 1});
    const Placement to = buffers_.locate({&receive, 1});
    if (!agree(call, from.key == 0 || to.key == 0 ? 0 : mix(from.key, to.key))) return false;
    const std::size_t share = round_up(divide_up(send.left(), rounds_.ranks()), 128);
    (void)send.split(rounds_.rank() * share);
    (void)receive.split(rounds_.rank() * share);
    const std::size_t next = (rounds_.rank() + 1) % rounds_.ranks();
    const std::size_t block = rounds_.ranks() == 2 ? share : block_bytes;
    for (RangeCursor own = send.split(share); own.left() != 0;) {
      own.advance(block, [&](std::byte* data, std::size_t /*at*/, std::size_t size) {
        std::byte* const out = receive.split(size).contiguous();
        add_up(call, data, from, out, of_rank(next, out, to), size);
        for (std::size_t rank = 0; rank < rounds_.ranks(); ++rank) {
          if (rank != rounds_.rank() && rank != next) std::memcpy(of_rank(rank, out, to), out, size);
        }
      });
    }
    return finish(call);
  }

  /// In place without a `receive`.
  bool reduce_scatter(const Call& call, std::span<const RangeCursor> parts, std::byte* receive) {
    const Placement from = buffers_.locate(parts);
    if (!agree(call, from.key)) return false;
    RangeCursor own = parts[rounds_.rank()];
    own.advance(own.left(), [&](std::byte* data, std::size_t at, std::size_t size) {
      add_up(call, data, from, receive == nullptr ? data : receive + at, nullptr, size);
    });
    return finish(call);
  }

  /// In place. A rank writes only its own memory, so a peer's failure cannot change its weights afterwards.
  bool all_gather(const Call& call, std::span<const RangeCursor> parts, bool outlasts_cache) {
    const Placement where = buffers_.locate(parts);
    if (!agree(call, where.key)) return false;
    for (std::size_t step = 1; step < rounds_.ranks(); ++step) {
      const std::size_t rank = (rounds_.rank() + step) % rounds_.ranks();
      fetch(rank, parts[rank], where, outlasts_cache);
    }
    return finish(call);
  }

  /// In place.
  bool broadcast(const Call& call, const RangeCursor& data) {
    const Placement where = buffers_.locate({&data, 1});
    if (!agree(call, where.key)) return false;
    if (std::cmp_not_equal(call.root, rounds_.rank())) fetch(static_cast<std::size_t>(call.root), data, where, false);
    return finish(call);
  }

 private:
  using Placement = SharedBuffers::Placement;

  /// A sum stays in the first-level cache while it is copied to the other ranks.
  static constexpr std::size_t block_bytes = std::size_t{16} << 10U;

  bool agree(const Call& call, std::uint64_t key) {
    std::memcpy(rounds_.open(sizeof key), &key, sizeof key);
    rounds_.barrier_for_access(call);
    for (std::size_t rank = 0; rank < rounds_.ranks(); ++rank) {
      if (rank != rounds_.rank() && std::memcmp(rounds_.data(rank), &key, sizeof key) != 0) return false;
    }
    return key != 0;
  }

  bool finish(const Call& call) {
    rounds_.open(0);
    rounds_.barrier_for_access(call);
    return true;
  }

  [[nodiscard]] std::byte* of_rank(std::size_t rank, std::byte* own, const Placement& where) const noexcept {
    return own + (static_cast<std::ptrdiff_t>(rank) - static_cast<std::ptrdiff_t>(rounds_.rank())) * where.stride;
  }

  void add_up(const Call& call, std::byte* own, const Placement& from, std::byte* out, std::byte* copy,
              std::size_t bytes) noexcept {
    for (std::size_t rank = 0; rank < rounds_.ranks(); ++rank) sources_[rank] = of_rank(rank, own, from);
    Combination sum{sources_, out, copy, bytes / size_of(call.type)};
    sum.from_memory = call.count * size_of(call.type) >= uncached_bytes;
    combine(simd_, call.type, call.op, sum);
  }

  void fetch(std::size_t rank, RangeCursor part, const Placement& where, bool streaming) const noexcept {
    part.advance(part.left(), [&](std::byte* data, std::size_t /*at*/, std::size_t size) {
      const std::byte* const from = of_rank(rank, data, where);
      streaming ? streaming_copy(data, from, size) : (void)std::memcpy(data, from, size);
    });
  }

  Rounds& rounds_;
  SharedBuffers buffers_;
  std::vector<const std::byte*> sources_;
  Simd simd_;
};

}  // namespace accel::detail
