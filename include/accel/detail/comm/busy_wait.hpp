/// @file
/// The start of a wait for another rank, in which sleeping would cost more than the wait: it spins, then yields.
#pragma once

#include <accel/detail/base/clock.hpp>

#include <sched.h>

namespace accel::detail {

class BusyWait {
 public:
  /// `spins` tries of the predicate should take a few microseconds.
  explicit BusyWait(int spins) noexcept : spins_(spins) {}

  /// Returns true as soon as `ready()` has been, or false when the caller had better sleep.
  template <class Predicate>
  bool until(const Predicate& ready) {
    for (int spins = crowded_ ? 0 : spins_; !ready(); --spins) {
      if (spins == 0) return yield_until(ready);
#ifdef __x86_64__
      __builtin_ia32_pause();
#endif
    }
    return true;
  }

 private:
  /// How long a yield takes tells whether the core is shared: with another rank, which makes spinning a waste, or with
  /// a long-running thread, which makes yielding one.
  template <class Predicate>
  [[gnu::noinline]] bool yield_until(const Predicate& ready) {
    if (sleeps_due_ > 0) return --sleeps_due_, false;
    for (double start = now(), last = start; last - start < 500e-6;) {
      ::sched_yield();
      const double took = now() - last;
      last += took;
      crowded_ = took > 2e-6;
      if (took > 1e-3) sleeps_due_ = 32;
      if (ready()) return true;
    }
    return false;
  }

  int spins_;
  int sleeps_due_ = 0;
  bool crowded_ = false;
};

}  // namespace accel::detail
