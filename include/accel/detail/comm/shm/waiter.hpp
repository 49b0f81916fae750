/// @file
/// Waits for a change in shared memory: it spins, then yields, then sleeps on a futex.
#pragma once

#include <accel/detail/base/clock.hpp>
#include <accel/detail/control/deadline.hpp>

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <atomic>
#include <climits>
#include <cstdint>

namespace accel::detail {

class Waiter {
 public:
  /// In shared memory. It is 1 while a rank sleeps on it.
  using Futex = std::atomic<std::uint32_t>;

  explicit Waiter(Job& job) noexcept : job_(job) {}

  /// Returns as soon as `ready()` has been true. Whoever makes it so must then `wake` the futex.
  template <class Predicate>
  void wait(Futex& futex, const Call& call, const Predicate& ready) {
    for (int spins = crowded_ ? 0 : 200; !ready(); --spins) {
      if (spins == 0) return block(futex, call, ready);
#ifdef __x86_64__
      __builtin_ia32_pause();
#endif
    }
  }

  static void wake(Futex& futex) noexcept {
    if (futex.load() != 0 && futex.exchange(0) != 0)
      ::syscall(SYS_futex, &futex, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
  }

 private:
  /// How long a yield takes tells whether the core is shared: with another rank, which makes spinning a waste, or with
  /// a long-running program, which makes yielding one.
  template <class Predicate>
  [[gnu::noinline]] void block(Futex& futex, const Call& call, const Predicate& ready) {
    if (sleeps_due_ > 0) {
      --sleeps_due_;
    } else {
      for (double start = now(), last = start; last - start < 500e-6;) {
        ::sched_yield();
        const double took = now() - last;
        last += took;
        crowded_ = took > 2e-6;
        if (took > 1e-3) sleeps_due_ = 32;
        if (ready()) return;
      }
    }
    const timespec limit = to_timespec(0.02);
    for (Deadline deadline(job_, call);; deadline.poll()) {
      futex.store(1);
      if (ready()) return;
      ::syscall(SYS_futex, &futex, FUTEX_WAIT, 1, &limit, nullptr, 0);
      if (ready()) return;
    }
  }

  Job& job_;
  int sleeps_due_ = 0;
  bool crowded_ = false;
};

}  // namespace accel::detail
