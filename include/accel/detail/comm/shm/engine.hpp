/// @file
/// The collectives among one host's ranks, as pieces staged through fixed slots, so any user pointer will do.
/// Every sum is taken in rank order: neither the size nor the algorithm changes its bits.
#pragma once

#include <accel/detail/comm/collective.hpp>
#include <accel/detail/comm/shm/combine.hpp>
#include <accel/detail/comm/shm/direct.hpp>
#include <accel/detail/comm/shm/mailboxes.hpp>
#include <accel/detail/comm/shm/range_cursor.hpp>
#include <accel/detail/comm/shm/region.hpp>
#include <accel/detail/comm/shm/rounds.hpp>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

namespace accel::detail {

class ShmEngine {
 public:
  /// A slot is cut into a cache line or more for each rank.
  static constexpr int max_ranks = Rounds::slot_bytes / 64;

  /// A collective call. It spans the group's ranks on this host, and takes roots and peers as local ranks.
  ShmEngine(GroupContext& group, Simd simd)
      : ShmEngine(group, simd, static_cast<std::size_t>(group.world().local_rank), local_ranks(group.world())) {}

  void exchange(std::span<const PeerTransfer> transfers) { mailboxes_.run(transfers); }

  void run(const Collective& collective) { run(collective, rounds_.ranks()); }

  /// A mean is the sum over `divisor`, which must be 1 for a rank alone.
  void run(const Collective& collective, std::size_t divisor) {
    divisor_ = static_cast<float>(divisor);
    const Call& call = collective.call;
    const auto* send = static_cast<const std::byte*>(collective.send);
    auto* receive = static_cast<std::byte*>(collective.receive);
    const std::size_t bytes = call.count * size_of(call.type);
    if (rounds_.ranks() == 1) {
      if (bytes != 0 && send != receive) std::memmove(receive, send, bytes);
      return;
    }
    if (bytes == 0) return barrier(call);  // Or a rank that disagrees would go unnoticed.
    if (call.operation == Operation::reduce_scatter) find_parts(collective, send, bytes);
    if (call.operation == Operation::all_gather) place_own_part(collective, bytes);
    if (direct_.suits(call, bytes) && run_directly(collective, bytes)) return;
    if (!collective.ranges.empty()) return reduce_ranges(call, collective.ranges);
    switch (call.operation) {
      case Operation::reduce_scatter: return reduce_scatter(call, receive);
      case Operation::all_gather: return all_gather(call);
      case Operation::broadcast: return broadcast(call, send, receive, bytes);
      default: return reduce(call, send, receive, bytes);
    }
  }

  /// A collective call of a group on one host. Returns null where the memory would gain nothing, or a limit forbids it.
  std::shared_ptr<void> allocate(std::size_t bytes, std::size_t most) {
    if (rounds_.ranks() == 1 || most < DirectCollectives::least_bytes) return nullptr;
    return direct_.buffers().allocate(bytes, most);
  }

  void barrier(const Call& call) {
    rounds_.open(0);
    rounds_.barrier(call);
  }

 private:
  /// Up to this many bytes read by a rank, one round beats two.
  static constexpr std::size_t one_round_limit = std::size_t{32} << 10U;
  static constexpr std::size_t one_round_in_pair = std::size_t{8} << 10U;

  ShmEngine(GroupContext& group, Simd simd, std::size_t rank, std::size_t ranks)
      : region_(group, Rounds::region_bytes(ranks) + Mailboxes::region_bytes(ranks)),
        rounds_(group, region_.data(), rank, ranks),
        mailboxes_(group.job(), region_.data() + Rounds::region_bytes(ranks), rank, ranks),
        direct_(group, rounds_, simd),
        sources_(ranks),
        parts_(ranks),
        simd_(simd) {}

  static std::size_t local_ranks(const World& world) {
    require(world.local_size <= max_ranks, "shared memory takes at most ", max_ranks, " ranks on a host, not ",
            world.local_size, '.');
    return static_cast<std::size_t>(world.local_size);
  }

  [[nodiscard]] bool is_pair() const noexcept { return rounds_.ranks() == 2; }
  [[nodiscard]] std::size_t other() const noexcept { return 1 - rounds_.rank(); }

  [[gnu::noinline]] bool run_directly(const Collective& collective, std::size_t bytes) {
    const Call& call = collective.call;
    switch (call.operation) {
      case Operation::all_reduce:
        if (collective.ranges.empty())
          return direct_.all_reduce(call, {collective.send, bytes}, {collective.receive, bytes});
        return direct_.all_reduce(call, {collective.ranges, call.type}, {collective.ranges, call.type});
      case Operation::reduce_scatter:
        return direct_.reduce_scatter(call, parts_, static_cast<std::byte*>(collective.receive));
      case Operation::all_gather: return direct_.all_gather(call, parts_, collective.outlasts_cache);
      case Operation::broadcast:
        return direct_.broadcast(call, {collective.receive, collective.send == collective.receive ? bytes : 0});
      default: return false;
    }
  }

  void reduce_ranges(const Call& call, std::span<const Range> ranges) {
    if (is_pair()) return reduce_in_pair(call, {ranges, call.type}, {ranges, call.type}, nullptr);
    for (const Range& range : ranges) {
      auto* data = static_cast<std::byte*>(range.data);
      reduce(call, data, data, range.count * size_of(call.type));
    }
  }

  /// all_reduce, and reduce, where only the root has a `receive`.
  void reduce(const Call& call, const std::byte* send, std::byte* receive, std::size_t bytes) {
    if (is_pair() && call.operation == Operation::all_reduce && bytes > one_round_in_pair && bytes < uncached_bytes) {
      return reduce_in_halves(call, send, receive, bytes);
    }
    if (is_pair() ? bytes <= Rounds::slot_bytes : bytes * rounds_.ranks() <= one_round_limit) {
      return reduce_everywhere(call, send, receive, bytes);
    }
    if (is_pair()) return reduce_in_pair(call, {send, bytes}, {send, receive == nullptr ? 0 : bytes}, receive);
    reduce_in_parts(call, send, receive, bytes);
  }

  /// Every rank adds up everything.
  void reduce_everywhere(const Call& call, const std::byte* send, std::byte* receive, std::size_t bytes) {
    std::memcpy(rounds_.open(bytes), send, bytes);
    rounds_.barrier(call);
    if (receive == nullptr) return;
    point_sources(0, send);
    add_up(call, receive, nullptr, bytes);
  }

  /// For two ranks. Each adds up one half, and its sum goes back in the lines that brought the other's input. That is
  /// half the arithmetic of `reduce_in_pair`, which is faster only when it has to wait for memory.
  void reduce_in_halves(const Call& call, const std::byte* send, std::byte* receive, std::size_t bytes) {
    constexpr std::size_t piece = Rounds::slot_bytes;
    const std::size_t half = round_up(divide_up(bytes, 2), 128);
    for (std::size_t at = 0; at < half; at += piece) {
      const auto first = [&](std::size_t rank) { return std::min(rank * half + at, bytes); };
      const auto size = [&](std::size_t rank) { return std::min({piece, half - at, bytes - first(rank)}); };
      const std::size_t me = rounds_.rank();
      std::memcpy(rounds_.open(piece), send + first(other()), size(other()));
      rounds_.barrier(call);
      point_sources(0, send + first(me));
      add_up(call, receive + first(me), rounds_.open(piece), size(me));
      rounds_.barrier(call);
      std::memcpy(receive + first(other()), rounds_.data(other()), size(other()));
    }
  }

  /// Each rank adds up one part of a piece, and then all read the others' parts. A rank does not stage its own part, so
  /// its sum of the piece before travels in that place, and a piece costs one round.
  void reduce_in_parts(const Call& call, const std::byte* send, std::byte* receive, std::size_t bytes) {
    const std::size_t me = rounds_.rank();
    const std::size_t part = std::min(round_up(divide_up(bytes, rounds_.ranks()), 64), largest_part());
    const std::size_t piece = part * rounds_.ranks();
    const auto edge = [=](std::size_t at, std::size_t rank) { return std::min(at + rank * part, bytes); };
    const auto size = [=](std::size_t at, std::size_t rank) { return edge(at, rank + 1) - edge(at, rank); };
    const auto stage = [&](std::byte* slot, std::size_t at) {
      std::memcpy(slot, send + edge(at, 0), edge(at, me) - edge(at, 0));
      std::memcpy(slot + (me + 1) * part, send + edge(at, me + 1), edge(at + piece, 0) - edge(at, me + 1));
      rounds_.barrier(call);
    };
    stage(rounds_.open(piece), 0);
    for (std::size_t at = 0; at < bytes; at += piece) {
      point_sources(me * part, send + edge(at, me));
      std::byte* const slot = rounds_.open(piece);
      add_up(call, slot + me * part, receive == nullptr ? nullptr : receive + edge(at, me), size(at, me));
      stage(slot, at + piece);
      for (std::size_t rank = 0; rank < rounds_.ranks() && receive != nullptr; ++rank) {
        if (rank != me) std::memcpy(receive + edge(at, rank), rounds_.data(rank) + rank * part, size(at, rank));
      }
    }
  }

  [[nodiscard]] std::size_t largest_part() const noexcept { return Rounds::slot_bytes / rounds_.ranks() / 64 * 64; }

  void find_parts(const Collective& collective, const std::byte* whole, std::size_t bytes) noexcept {
    for (std::size_t rank = 0; rank < rounds_.ranks(); ++rank) {
      parts_[rank] = collective.parts != nullptr ? RangeCursor((*collective.parts)[rank], collective.call.type)
                                                 : RangeCursor(whole + rank * bytes, bytes);
    }
  }

  void place_own_part(const Collective& collective, std::size_t bytes) noexcept {
    const auto* const send = static_cast<const std::byte*>(collective.send);
    auto* const receive = static_cast<std::byte*>(collective.receive);
    find_parts(collective, receive, bytes);
    if (send != nullptr && send != receive + rounds_.rank() * bytes)
      RangeCursor(parts_[rounds_.rank()]).write(send, bytes);
  }

  /// How much of each part the next round takes: 0 at the end.
  [[nodiscard]] std::size_t next_piece(std::size_t most) const noexcept {
    std::size_t longest = 0;
    for (const RangeCursor& part : parts_) longest = std::max(longest, part.left());
    return std::min(longest, most);
  }

  /// In place without a `receive`.
  void reduce_scatter(const Call& call, std::byte* receive) {
    RangeCursor& own = parts_[rounds_.rank()];
    if (is_pair()) return reduce_in_pair(call, parts_[other()], own, receive);
    while (const std::size_t piece = next_piece(largest_part())) {
      std::byte* slot = rounds_.open(piece * rounds_.ranks());
      for (std::size_t rank = 0; rank < rounds_.ranks(); ++rank) {
        if (rank != rounds_.rank()) parts_[rank].read(slot + rank * piece, piece);
      }
      rounds_.barrier(call);
      own.advance(piece, [&](std::byte* data, std::size_t at, std::size_t size) {
        point_sources(rounds_.rank() * piece + at, data);
        add_up(call, next_result(receive, data, size), nullptr, size);
      });
    }
  }

  static std::byte* next_result(std::byte*& receive, std::byte* in_place, std::size_t bytes) noexcept {
    return receive == nullptr ? in_place : std::exchange(receive, receive + bytes);
  }

  void all_gather(const Call& call) {
    RangeCursor& own = parts_[rounds_.rank()];
    if (is_pair()) return exchange_with_pair(call, own, parts_[other()], copy_and_refill);
    while (const std::size_t piece = next_piece(Rounds::slot_bytes)) {
      own.read(rounds_.open(piece), piece);
      rounds_.barrier(call);
      for (std::size_t rank = 0; rank < rounds_.ranks(); ++rank) {
        if (rank != rounds_.rank()) parts_[rank].write(rounds_.data(rank), piece);
      }
    }
  }

  void broadcast(const Call& call, const std::byte* send, std::byte* receive, std::size_t bytes) {
    const auto root = static_cast<std::size_t>(call.root);
    for (std::size_t at = 0; at < bytes; at += Rounds::slot_bytes) {
      const std::size_t piece = std::min(bytes - at, Rounds::slot_bytes);
      std::byte* slot = rounds_.open(piece);
      if (rounds_.rank() == root) std::memcpy(slot, send + at, piece);
      rounds_.barrier(call);
      const std::byte* source = rounds_.rank() == root ? send + at : rounds_.data(root);
      if (source != receive + at) std::memcpy(receive + at, source, piece);
    }
  }

  /// For two ranks. Sends `outgoing`, and calls `take(data, size, refill)` for each run of `incoming`, with the other
  /// rank's bytes at `refill.to`. The next piece goes out in that same pass, so that waiting for memory overlaps
  /// waiting for the other core's cache.
  template <class Take>
  void exchange_with_pair(const Call& call, RangeCursor outgoing, RangeCursor incoming, const Take& take) {
    constexpr std::size_t piece = Rounds::slot_bytes;
    std::size_t left = std::max(outgoing.left(), incoming.left());
    outgoing.read(rounds_.open(left), piece);
    for (;; left -= piece) {
      rounds_.barrier(call);
      std::byte* const slot = rounds_.data(other());
      const std::size_t taken = incoming.advance(piece, [&](std::byte* data, std::size_t at, std::size_t size) {
        const std::size_t both = outgoing.advance(size, [&](const std::byte* next, std::size_t skip, std::size_t run) {
          take(data + skip, run, Refill{slot + at + skip, next});
        });
        if (both < size) take(data + both, size - both, Refill{slot + at + both});
      });
      if (left <= piece) return;
      outgoing.read(rounds_.open(piece) + taken, piece - taken);
    }
  }

  /// In place without a `receive`.
  void reduce_in_pair(const Call& call, const RangeCursor& outgoing, const RangeCursor& own, std::byte* receive) {
    const bool from_memory = outgoing.left() >= uncached_bytes;
    exchange_with_pair(call, outgoing, own, [&](std::byte* data, std::size_t size, const Refill& refill) {
      sources_[rounds_.rank()] = data;
      sources_[other()] = refill.to;
      add_up(call, next_result(receive, data, size), nullptr, size, refill, from_memory);
    });
  }

  static void copy_and_refill(std::byte* out, std::size_t bytes, Refill refill) noexcept {
    constexpr std::size_t line = 64;
    std::size_t at = 0;
    for (; refill.from != nullptr && at + line <= bytes; at += line) {
      std::memcpy(out + at, refill.to + at, line);
      std::memcpy(refill.to + at, refill.from + at, line);
    }
    std::memcpy(out + at, refill.to + at, bytes - at);
    if (refill.from != nullptr) std::memcpy(refill.to + at, refill.from + at, bytes - at);
  }

  /// This rank's share is read from the user's buffer, which no other core reads.
  void point_sources(std::size_t offset, const std::byte* own) noexcept {
    for (std::size_t rank = 0; rank < rounds_.ranks(); ++rank) sources_[rank] = rounds_.data(rank) + offset;
    sources_[rounds_.rank()] = own;
  }

  void add_up(const Call& call, std::byte* out, std::byte* copy, std::size_t bytes, Refill refill = {},
              bool from_memory = false) noexcept {
    const std::size_t count = bytes >> std::countr_zero(size_of(call.type));  // A division would show at 8 bytes.
    combine(simd_, call.type, call.op, {sources_, out, copy, count, refill, divisor_, from_memory});
  }

  SharedRegion region_;
  Rounds rounds_;
  Mailboxes mailboxes_;
  DirectCollectives direct_;
  std::vector<const std::byte*> sources_;
  std::vector<RangeCursor> parts_;  // Of a reduce_scatter or all_gather, by rank.
  Simd simd_;
  float divisor_ = 1;
};

}  // namespace accel::detail
