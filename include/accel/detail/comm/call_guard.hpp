/// @file
/// Refuses a call while another thread of the rank is in one. The ranks could not agree on the order of the two.
///
/// It is a biased lock, because a locked instruction would add a tenth to a small allreduce. The thread that made the
/// group marks its calls with plain stores, until another thread makes one. From then on all threads compete.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/base/clock.hpp>
#include <accel/detail/control/call.hpp>

#include <atomic>
#include <string>

namespace accel::detail {

class CallGuard {
 public:
  struct Threads {
    const void* const first = __builtin_thread_pointer();
    std::atomic<int> first_depth = 0;  ///< Calls of the first thread, each within the last, that took no lock.
    std::atomic<bool> shared = false;
    std::atomic<bool> settled = false;  ///< The first thread has seen `shared`, or its depth is visible.
    std::atomic<const void*> calling = nullptr;
  };

  /// A thread that is in a call may begin further ones.
  CallGuard(Threads& threads, const std::string& who, const Call& call) : threads_(threads) {
    if (__builtin_thread_pointer() == threads.first) {
      add_depth(1);
      std::atomic_signal_fence(std::memory_order_seq_cst);
      if (!threads.shared.load(std::memory_order_relaxed)) return;
      add_depth(-1);
    }
    lock(who, call);
  }
  CallGuard(const CallGuard&) = delete;
  CallGuard& operator=(const CallGuard&) = delete;
  ~CallGuard() { locked_ ? threads_.calling.store(outer_, std::memory_order_release) : add_depth(-1); }

 private:
  void add_depth(int change) noexcept {
    threads_.first_depth.store(threads_.first_depth.load(std::memory_order_relaxed) + change,
                               std::memory_order_release);
  }

  [[gnu::noinline]] void lock(const std::string& who, const Call& call) {
    const void* const me = __builtin_thread_pointer();
    const auto first_is_calling = [&] { return me != threads_.first && threads_.first_depth != 0; };
    bool alone = !first_is_calling();
    if (alone && me != threads_.first && !threads_.settled) {
      threads_.shared = true;
      sleep_for(1e-4);  // Far longer than a processor holds back a store.
      alone = !first_is_calling();
      threads_.settled = alone;
    }
    locked_ = alone && (threads_.calling.compare_exchange_strong(outer_, me) || outer_ == me);
    if (locked_) return;
    throw UsageError(cat(who, ": ", name_of(call.operation), " at ", call.caller.where,
                         " began while another thread was in a call. Ranks could pair such calls in different orders. ",
                         "Make all of a rank's calls from one thread at a time, on all of its groups."));
  }

  Threads& threads_;
  const void* outer_ = nullptr;
  bool locked_ = false;
};

}  // namespace accel::detail
