/// @file
/// Messages between two ranks of a host, with no part for the others.
///
/// A receiver posts the tag that it expects from each rank. A sender that finds its own tag there passes the message
/// through its outbox, a chunk at a time. The outbox so holds only chunks that are being waited for, and one for each
/// rank is enough. A send and a receive that disagree never meet, and the control channel names them.
#pragma once

#include <accel/detail/comm/collective.hpp>
#include <accel/detail/comm/shm/waiter.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

namespace accel::detail {

class Mailboxes {
 public:
  static constexpr std::size_t region_bytes(std::size_t ranks) noexcept {
    return ranks * sizeof(Outbox) + ranks * ranks * sizeof(Tag);
  }

  /// `region` starts as zeroes.
  Mailboxes(Job& job, std::byte* region, std::size_t rank, std::size_t ranks)
      : waiter_(job),
        outboxes_(reinterpret_cast<Outbox*>(region)),
        posted_(reinterpret_cast<Tag*>(region + ranks * sizeof(Outbox))),
        rank_(rank),
        ranks_(ranks) {}

  /// Peers are ranks of this host.
  void run(std::span<const PeerTransfer> transfers) {
    moved_.assign(transfers.size(), 0);
    for (std::size_t i = 0; i < transfers.size(); ++i) {
      while (moved_[i] < transfers[i].bytes) {
        waiter_.wait(outboxes_[rank_].futex, transfers[i].call, [&] { return advance(transfers, i); });
      }
    }
  }

 private:
  static constexpr std::size_t chunk_bytes = std::size_t{32} << 10U;
  using Tag = std::atomic<std::uint64_t>;

  struct alignas(128) Chunk {
    Tag key;  ///< The message's tag plus the chunk's offset, or 0 while it is free.
    alignas(64) std::array<std::byte, chunk_bytes> bytes;
  };

  struct alignas(128) Outbox {
    Waiter::Futex futex;  ///< Its rank sleeps on this for sends and receives alike.
    std::array<Chunk, 2> chunks;
  };

  /// Moves what can be moved of each direction's first unfinished message, and says whether there was anything.
  bool advance(std::span<const PeerTransfer> transfers, std::size_t first) {
    busy_.assign(2 * ranks_, 0);
    bool any = false;
    for (std::size_t i = first; i < transfers.size(); ++i) {
      const PeerTransfer& transfer = transfers[i];
      const auto peer = static_cast<std::size_t>(transfer.peer);
      if (moved_[i] == transfer.bytes || std::exchange(busy_[2 * peer + (transfer.receives ? 1 : 0)], 1) != 0) continue;
      if (!(transfer.receives ? receive(transfer, peer, moved_[i]) : send(transfer, peer, moved_[i]))) continue;
      Waiter::wake(outboxes_[peer].futex);
      any = true;
    }
    return any;
  }

  bool send(const PeerTransfer& transfer, std::size_t peer, std::size_t& moved) noexcept {
    Chunk* const chunk = posted_[peer * ranks_ + rank_].load() == transfer.tag ? find(rank_, 0) : nullptr;
    if (chunk == nullptr) return false;
    const std::size_t bytes = std::min(chunk_bytes, transfer.bytes - moved);
    std::memcpy(chunk->bytes.data(), transfer.data + moved, bytes);
    chunk->key.store(transfer.tag + std::exchange(moved, moved + bytes));
    return true;
  }

  bool receive(const PeerTransfer& transfer, std::size_t peer, std::size_t& moved) noexcept {
    Tag& posted = posted_[rank_ * ranks_ + peer];
    if (posted.load() != transfer.tag) return posted.store(transfer.tag), true;
    Chunk* const chunk = find(peer, transfer.tag + moved);
    if (chunk == nullptr) return false;
    const std::size_t bytes = std::min(chunk_bytes, transfer.bytes - moved);
    std::memcpy(transfer.data + std::exchange(moved, moved + bytes), chunk->bytes.data(), bytes);
    chunk->key.store(0);
    return true;
  }

  [[nodiscard]] Chunk* find(std::size_t sender, std::uint64_t key) const noexcept {
    for (Chunk& chunk : outboxes_[sender].chunks) {
      if (chunk.key.load() == key) return &chunk;
    }
    return nullptr;
  }

  Waiter waiter_;
  Outbox* outboxes_;
  Tag* posted_;  // By receiver, then by sender.
  std::size_t rank_;
  std::size_t ranks_;
  std::vector<std::size_t> moved_;  // Bytes, by transfer.
  std::vector<std::uint8_t> busy_;  // By peer and direction.
};

}  // namespace accel::detail
