/// @file
/// Refuses a call while another thread of the rank is in one. The ranks could not agree on the order of the two.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/control/call.hpp>

#include <pthread.h>
#include <atomic>
#include <string>

namespace accel::detail {

class CallGuard {
 public:
  /// `calling` is the thread that is in a call, or 0. That thread may begin further ones.
  CallGuard(std::atomic<pthread_t>& calling, const std::string& who, const Call& call) : calling_(calling) {
    const pthread_t me = ::pthread_self();
    if (calling.compare_exchange_strong(outer_, me, std::memory_order_acquire) || outer_ == me) return;
    refuse(who, call);
  }
  CallGuard(const CallGuard&) = delete;
  CallGuard& operator=(const CallGuard&) = delete;
  ~CallGuard() { calling_.store(outer_, std::memory_order_release); }

 private:
  [[noreturn, gnu::noinline]] static void refuse(const std::string& who, const Call& call) {
    throw UsageError(cat(who, ": ", name_of(call.operation), " at ", call.caller.where,
                         " began while another thread was in a call. Ranks could pair such calls in different orders. ",
                         "Make all of a rank's calls from one thread at a time, on all of its groups."));
  }

  std::atomic<pthread_t>& calling_;
  pthread_t outer_ = 0;
};

}  // namespace accel::detail
