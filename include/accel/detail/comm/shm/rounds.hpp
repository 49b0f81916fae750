/// @file
/// Lock-step rounds over shared memory. In a round each rank fills its slot, raises its flag and waits for all flags;
/// then any slot may be read. Rounds alternate between two slots, and that is enough: a rank refills a slot only after
/// the round between, for which every rank has finished reading it.
///
/// Two ranks swap slots instead: each fills the one that it has just read. A cache line then changes cores once for
/// each use and not twice, which is most of the cost. So a rank must never read its own slot.
#pragma once

#include <accel/detail/comm/shm/waiter.hpp>
#include <accel/detail/control/group_context.hpp>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace accel::detail {

class Rounds {
 public:
  /// Stays in the second-level cache along with the user's side of the copy.
  static constexpr std::size_t slot_bytes = std::size_t{128} << 10U;

  static constexpr std::size_t region_bytes(std::size_t ranks) noexcept {
    return sizeof(Header) + 2 * ranks * sizeof(Slot);
  }

  /// `region` starts as zeroes.
  Rounds(GroupContext& group, std::byte* region, std::size_t rank, std::size_t ranks) noexcept
      : group_(group),
        waiter_(group.job()),
        header_(reinterpret_cast<Header*>(region)),
        slots_(reinterpret_cast<Slot*>(region + sizeof(Header))),
        rank_(rank),
        ranks_(ranks) {}

  [[nodiscard]] std::size_t rank() const noexcept { return rank_; }
  [[nodiscard]] std::size_t ranks() const noexcept { return ranks_; }

  /// Starts a round in which no rank writes more than `bytes`, or than a slot, and returns where this one writes.
  std::byte* open(std::size_t bytes) noexcept {
    ++round_;
    beside_flag_ = bytes <= sizeof(Slot::small);
    swapped_ ^= beside_flag_ ? 0U : 1U;
    return data(rank_);
  }

  /// Waits for every rank to have written, and checks that all are in the same call.
  void barrier(const Call& call) {
    slot(rank_).hash = call.hash;
    slot(rank_).round.store(round_);
    arrived_ = 0;
    Waiter::Futex& futex = header_->futexes[round_ % 2];
    waiter_.wait(futex, call, [this] { return all_arrived(); });
    Waiter::wake(futex);
    for (std::size_t rank = 0; rank < ranks_; ++rank) {
      if (rank != rank_ && slot(rank).hash != call.hash) group_.report_mismatch(call);
    }
  }

  /// A barrier around work on the other ranks' own memory. A rank that has given one up may be using that memory again,
  /// though its flag is raised, so then nobody gets past.
  void barrier_for_access(const Call& call) {
    try {
      barrier(call);
    } catch (...) {
      header_->abandoned = true;
      throw;
    }
    if (!header_->abandoned) return;
    group_.job().lose_connection(cat("another rank gave up ", call.describe(), '.'), 1);
    group_.job().failure()->raise();
  }

  [[nodiscard]] std::byte* data(std::size_t rank) const noexcept {
    if (beside_flag_) return slot(rank).small.data();
    return (ranks_ == 2 ? slots_[rank ^ swapped_] : slot(rank)).large.data();
  }

 private:
  /// A tiny message travels in its flag's cache line. 128 keeps the adjacent-line prefetcher away from it.
  struct Slot {
    std::atomic<std::uint64_t> round;
    std::uint64_t hash;
    std::array<std::byte, 48> small;
    alignas(128) std::array<std::byte, slot_bytes> large;
  };

  struct alignas(128) Header {
    std::array<Waiter::Futex, 2> futexes;  ///< By the parity of the round.
    std::atomic<bool> abandoned;
  };

  [[nodiscard]] Slot& slot(std::size_t rank) const noexcept {
    return slots_[ranks_ == 2 ? (rank + round_) % 2 : 2 * rank + round_ % 2];
  }

  bool all_arrived() noexcept {
    while (arrived_ < ranks_ && (arrived_ == rank_ || slot(arrived_).round.load() == round_)) ++arrived_;
    return arrived_ == ranks_;
  }

  GroupContext& group_;
  Waiter waiter_;
  Header* header_;
  Slot* slots_;
  std::size_t rank_;
  std::size_t ranks_;
  std::uint64_t round_ = 0;
  std::size_t swapped_ = 0;  // Like round_ % 2, but for the rounds that use `large`.
  std::size_t arrived_ = 0;
  bool beside_flag_ = false;
};

}  // namespace accel::detail
