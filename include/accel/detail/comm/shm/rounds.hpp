/// @file
/// Lock-step rounds over shared memory. In a round each rank fills its slot, raises its flag and waits for all flags;
/// then any slot may be read. Rounds alternate between two slots, and that is enough: a rank refills a slot only after
/// the round between, for which every rank has finished reading it.
///
/// Two ranks trade slots instead: each fills the one that it has just read. A cache line then changes cores once for
/// each use and not twice, which is most of the cost. So a rank must never read its own slot.
#pragma once

#include <accel/detail/base/clock.hpp>
#include <accel/detail/control/call.hpp>
#include <accel/detail/control/job.hpp>

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <array>
#include <atomic>
#include <climits>
#include <cstddef>
#include <cstdint>

namespace accel::detail {

class Rounds {
 public:
  /// Stays in the second-level cache along with the user's side of the copy.
  static constexpr std::size_t slot_bytes = std::size_t{128} << 10U;

  static constexpr std::size_t region_bytes(std::size_t ranks) noexcept {
    return sizeof(SleepFlags) + 2 * ranks * sizeof(Slot);
  }

  /// `region` starts as zeroes.
  Rounds(Job& job, std::byte* region, std::size_t rank, std::size_t ranks) noexcept
      : job_(job),
        bells_(reinterpret_cast<SleepFlags*>(region)),
        slots_(reinterpret_cast<Slot*>(region + sizeof(SleepFlags))),
        rank_(rank),
        ranks_(ranks) {}

  [[nodiscard]] std::size_t rank() const noexcept { return rank_; }
  [[nodiscard]] std::size_t ranks() const noexcept { return ranks_; }

  /// Starts a round in which no rank writes more than `bytes`, or than a slot, and returns where this one writes.
  std::byte* open(std::size_t bytes) noexcept {
    ++round_;
    beside_flag_ = bytes <= sizeof(Slot::small);
    traded_ ^= beside_flag_ ? 0U : 1U;
    return data(rank_);
  }

  /// Waits for every rank to have written, and checks that all are in the same call.
  void meet(const Call& call) {
    const std::uint64_t signature = call.signature();
    slot(rank_).signature = signature;
    slot(rank_).round.store(round_);
    arrived_ = 0;
    if (!spin()) wait(call);
    if (bell().load() != 0 && bell().exchange(0) != 0) futex(FUTEX_WAKE, INT_MAX, nullptr);
    for (std::size_t rank = 0; rank < ranks_; ++rank) {
      if (rank != rank_ && slot(rank).signature != signature) job_.dispute(call);
    }
  }

  [[nodiscard]] std::byte* data(std::size_t rank) const noexcept {
    if (beside_flag_) return slot(rank).small.data();
    return (ranks_ == 2 ? slots_[rank ^ traded_] : slot(rank)).large.data();
  }

 private:
  /// A tiny message travels in its flag's cache line. 128 keeps the adjacent-line prefetcher away from it.
  struct Slot {
    std::atomic<std::uint64_t> round;
    std::uint64_t signature;
    std::array<std::byte, 48> small;
    alignas(128) std::array<std::byte, slot_bytes> large;
  };

  /// Set while a rank sleeps in an even or odd round.
  struct alignas(128) SleepFlags {
    std::array<std::atomic<std::uint32_t>, 2> asleep;
  };

  [[nodiscard]] Slot& slot(std::size_t rank) const noexcept {
    return slots_[ranks_ == 2 ? (rank + round_) % 2 : 2 * rank + round_ % 2];
  }
  [[nodiscard]] std::atomic<std::uint32_t>& bell() const noexcept { return bells_->asleep[round_ % 2]; }

  void futex(int operation, int value, const timespec* limit) const noexcept {
    ::syscall(SYS_futex, &bell(), operation, value, limit, nullptr, 0);
  }

  bool all_arrived() noexcept {
    while (arrived_ < ranks_ && (arrived_ == rank_ || slot(arrived_).round.load() == round_)) ++arrived_;
    return arrived_ == ranks_;
  }

  bool spin() noexcept {
    for (int i = crowded_ ? 0 : 200; i > 0 && !all_arrived(); --i) {
#ifdef __x86_64__
      __builtin_ia32_pause();
#endif
    }
    return all_arrived();
  }

  /// Yields, then sleeps. How long a yield takes tells whether the core is shared: with another rank, which makes
  /// spinning a waste, or with a long-running program, which makes yielding one.
  [[gnu::noinline]] void wait(const Call& call) {
    if (sleeps_due_ > 0) {
      --sleeps_due_;
    } else {
      for (double start = now(), last = start; last - start < 500e-6;) {
        ::sched_yield();
        const double took = now() - last;
        last += took;
        crowded_ = took > 2e-6;
        if (took > 1e-3) sleeps_due_ = 32;
        if (all_arrived()) return;
      }
    }
    const timespec nap = to_timespec(0.02);
    for (Job::Wait deadline(job_, call);; deadline.poll()) {
      bell().store(1);
      if (!all_arrived()) futex(FUTEX_WAIT, 1, &nap);
      if (all_arrived()) return;
    }
  }

  Job& job_;
  SleepFlags* bells_;
  Slot* slots_;
  std::size_t rank_;
  std::size_t ranks_;
  std::uint64_t round_ = 0;
  std::size_t traded_ = 0;  // Like round_ % 2, but for the rounds that use `large`.
  std::size_t arrived_ = 0;
  int sleeps_due_ = 0;
  bool beside_flag_ = false;
  bool crowded_ = false;
};

}  // namespace accel::detail
