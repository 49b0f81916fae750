/// @file
/// Waits for a change in shared memory: it spins, then yields, then sleeps on a futex.
#pragma once

#include <accel/detail/base/clock.hpp>
#include <accel/detail/comm/busy_wait.hpp>
#include <accel/detail/control/deadline.hpp>

#include <linux/futex.h>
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
    if (!busy_wait_.until(ready)) sleep(futex, call, ready);
  }

  static void wake(Futex& futex) noexcept {
    if (futex.load() != 0 && futex.exchange(0) != 0)
      ::syscall(SYS_futex, &futex, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
  }

 private:
  template <class Predicate>
  [[gnu::noinline]] void sleep(Futex& futex, const Call& call, const Predicate& ready) {
    const timespec limit = to_timespec(0.02);
    for (Deadline deadline(job_, call);; deadline.poll()) {
      futex.store(1);
      if (ready()) return;
      ::syscall(SYS_futex, &futex, FUTEX_WAIT, 1, &limit, nullptr, 0);
      if (ready()) return;
    }
  }

  Job& job_;
  BusyWait busy_wait_{200};
};

}  // namespace accel::detail
