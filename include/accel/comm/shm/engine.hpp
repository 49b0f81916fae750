/// @file
/// The collectives among one host's ranks, as pieces staged through fixed slots, so any user pointer will do.
/// Every sum is taken in rank order: neither the size nor the algorithm changes its bits.
#pragma once

#include <accel/comm/backend.hpp>
#include <accel/comm/shm/combine.hpp>
#include <accel/comm/shm/rounds.hpp>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <utility>
#include <vector>

namespace accel::detail {

class ShmEngine {
 public:
  /// A slot is cut into a cache line or more for each rank.
  static constexpr int max_ranks = Rounds::slot_bytes / 64;

  /// Spans the ranks of this host, and takes a call's root as a local rank. `region` has `Rounds::region_bytes`.
  ShmEngine(Control& control, std::byte* region, Simd simd)
      : rounds_(control, region, static_cast<std::size_t>(control.world().local_rank),
                static_cast<std::size_t>(control.world().local_size)),
        sources_(rounds_.ranks()),
        simd_(simd) {}

  void run(const Collective& collective) {
    const Call& call = collective.call;
    const auto* send = static_cast<const std::byte*>(collective.send);
    auto* receive = static_cast<std::byte*>(collective.receive);
    const std::size_t bytes = call.count * size_of(call.type);
    if (rounds_.ranks() == 1) {
      if (bytes != 0 && send != receive) std::memmove(receive, send, bytes);
      return;
    }
    if (bytes == 0) return meet(call);  // Or a rank that disagrees would go unnoticed.
    for (const Range& range : collective.ranges) {
      auto* data = static_cast<std::byte*>(range.data);
      reduce(call, data, data, range.count * size_of(call.type));
    }
    if (!collective.ranges.empty()) return;
    switch (call.operation) {
      case Operation::reduce_scatter: return reduce_scatter(call, send, receive, bytes);
      case Operation::broadcast: return broadcast(call, send, receive, bytes);
      case Operation::all_gather: return all_gather(call, send, receive, bytes);
      default: return reduce(call, send, receive, bytes);
    }
  }

  /// A barrier.
  void meet(const Call& call) {
    rounds_.open(0);
    rounds_.meet(call);
  }

 private:
  /// Up to this many bytes read by a rank, one round beats two.
  static constexpr std::size_t one_round_limit = std::size_t{32} << 10U;

  /// all_reduce, and reduce, where only the root has a `receive`.
  void reduce(const Call& call, const std::byte* send, std::byte* receive, std::size_t bytes) {
    if (rounds_.ranks() == 2) return reduce_with_other(call, send, send, receive, bytes);
    const bool one_round = bytes * rounds_.ranks() <= one_round_limit;
    for (std::size_t at = 0; at < bytes; at += Rounds::slot_bytes) {
      const std::size_t piece = std::min(bytes - at, Rounds::slot_bytes);
      std::byte* out = receive == nullptr ? nullptr : receive + at;
      one_round ? reduce_everywhere(call, send + at, out, piece) : reduce_in_parts(call, send + at, out, piece);
    }
  }

  /// For two ranks. Sends `outgoing`, and has `take(at, size, refill)` use what comes in its place, at `refill.to`. The
  /// next piece goes out in the same pass, so that reading memory overlaps reading the other core's cache.
  template <class Take>
  void trade(const Call& call, const std::byte* outgoing, std::size_t bytes, const Take& take) {
    std::size_t piece = std::min(bytes, Rounds::slot_bytes);
    std::memcpy(rounds_.open(piece), outgoing, piece);
    for (std::size_t at = 0; piece > 0;) {
      rounds_.meet(call);
      std::byte* const slot = rounds_.data(other());
      const std::size_t next = std::min(bytes - at - piece, Rounds::slot_bytes);
      if (next > 0) {
        rounds_.open(Rounds::slot_bytes);
        take(at, next, Refill{slot, outgoing + at + piece});
      }
      if (next < piece) take(at + next, piece - next, Refill{slot + next});
      at += std::exchange(piece, next);
    }
  }

  void reduce_with_other(const Call& call, const std::byte* outgoing, const std::byte* own, std::byte* receive,
                         std::size_t bytes) {
    trade(call, outgoing, bytes, [&](std::size_t at, std::size_t size, const Refill& refill) {
      sources_[rounds_.rank()] = own + at;
      sources_[other()] = refill.to;
      if (receive != nullptr) return add_up(call, receive + at, nullptr, size, refill);
      if (refill.from != nullptr) std::memcpy(refill.to, refill.from, size);
    });
  }

  void gather_with_other(const Call& call, const std::byte* send, std::byte* receive, std::size_t bytes) {
    std::byte* const own = receive + rounds_.rank() * bytes;
    trade(call, send, bytes, [&](std::size_t at, std::size_t size, const Refill& refill) {
      if (own != send) std::memcpy(own + at, send + at, size);
      copy_and_refill(receive + other() * bytes + at, refill, size);
    });
  }

  static void copy_and_refill(std::byte* out, Refill refill, std::size_t bytes) noexcept {
    constexpr std::size_t line = 64;
    std::size_t at = 0;
    for (; refill.from != nullptr && at + line <= bytes; at += line) {
      std::memcpy(out + at, refill.to + at, line);
      std::memcpy(refill.to + at, refill.from + at, line);
    }
    std::memcpy(out + at, refill.to + at, bytes - at);
    if (refill.from != nullptr) std::memcpy(refill.to + at, refill.from + at, bytes - at);
  }

  [[nodiscard]] std::size_t other() const noexcept { return 1 - rounds_.rank(); }

  /// Every rank adds up everything.
  void reduce_everywhere(const Call& call, const std::byte* send, std::byte* receive, std::size_t bytes) {
    std::memcpy(rounds_.open(bytes), send, bytes);
    rounds_.meet(call);
    if (receive == nullptr) return;
    aim_sources(0, send);
    add_up(call, receive, nullptr, bytes);
  }

  /// Each rank adds up one part, and then all read the others' parts.
  void reduce_in_parts(const Call& call, const std::byte* send, std::byte* receive, std::size_t bytes) {
    const std::size_t part = round_up(divide_up(bytes, rounds_.ranks()), 64);
    const auto edge = [=](std::size_t rank) { return std::min(rank * part, bytes); };
    const std::size_t begin = edge(rounds_.rank());
    const std::size_t end = edge(rounds_.rank() + 1);
    std::byte* slot = rounds_.open(bytes);
    std::memcpy(slot, send, begin);
    std::memcpy(slot + end, send + end, bytes - end);
    rounds_.meet(call);
    aim_sources(begin, send + begin);
    add_up(call, rounds_.open(part), receive == nullptr ? nullptr : receive + begin, end - begin);
    rounds_.meet(call);
    for (std::size_t rank = 0; rank < rounds_.ranks() && receive != nullptr; ++rank) {
      if (rank != rounds_.rank()) std::memcpy(receive + edge(rank), rounds_.data(rank), edge(rank + 1) - edge(rank));
    }
  }

  void reduce_scatter(const Call& call, const std::byte* send, std::byte* receive, std::size_t bytes) {
    if (rounds_.ranks() == 2) {
      return reduce_with_other(call, send + other() * bytes, send + rounds_.rank() * bytes, receive, bytes);
    }
    const std::size_t most = Rounds::slot_bytes / rounds_.ranks() / 64 * 64;
    for (std::size_t at = 0; at < bytes; at += most) {
      const std::size_t piece = std::min(bytes - at, most);
      std::byte* slot = rounds_.open(piece * rounds_.ranks());
      for (std::size_t rank = 0; rank < rounds_.ranks(); ++rank) {
        if (rank != rounds_.rank()) std::memcpy(slot + rank * piece, send + rank * bytes + at, piece);
      }
      rounds_.meet(call);
      aim_sources(rounds_.rank() * piece, send + rounds_.rank() * bytes + at);
      add_up(call, receive + at, nullptr, piece);
    }
  }

  void broadcast(const Call& call, const std::byte* send, std::byte* receive, std::size_t bytes) {
    const auto root = static_cast<std::size_t>(call.root);
    for (std::size_t at = 0; at < bytes; at += Rounds::slot_bytes) {
      const std::size_t piece = std::min(bytes - at, Rounds::slot_bytes);
      std::byte* slot = rounds_.open(piece);
      if (rounds_.rank() == root) std::memcpy(slot, send + at, piece);
      rounds_.meet(call);
      const std::byte* source = rounds_.rank() == root ? send + at : rounds_.data(root);
      if (source != receive + at) std::memcpy(receive + at, source, piece);
    }
  }

  void all_gather(const Call& call, const std::byte* send, std::byte* receive, std::size_t bytes) {
    if (rounds_.ranks() == 2) return gather_with_other(call, send, receive, bytes);
    for (std::size_t at = 0; at < bytes; at += Rounds::slot_bytes) {
      const std::size_t piece = std::min(bytes - at, Rounds::slot_bytes);
      std::memcpy(rounds_.open(piece), send + at, piece);
      rounds_.meet(call);
      aim_sources(0, send + at);
      for (std::size_t rank = 0; rank < rounds_.ranks(); ++rank) {
        std::byte* out = receive + rank * bytes + at;
        if (out != sources_[rank]) std::memcpy(out, sources_[rank], piece);
      }
    }
  }

  /// This rank's share is read from the user's buffer, which no other core is pulling at.
  void aim_sources(std::size_t offset, const std::byte* own) noexcept {
    for (std::size_t rank = 0; rank < rounds_.ranks(); ++rank) sources_[rank] = rounds_.data(rank) + offset;
    sources_[rounds_.rank()] = own;
  }

  void add_up(const Call& call, std::byte* out, std::byte* copy, std::size_t bytes, Refill refill = {}) noexcept {
    combine(simd_, call.type, call.op, {sources_, out, copy, bytes / size_of(call.type), refill});
  }

  Rounds rounds_;
  std::vector<const std::byte*> sources_;
  Simd simd_;
};

}  // namespace accel::detail
