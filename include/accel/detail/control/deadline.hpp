/// @file
/// The deadline of one wait for other ranks.
#pragma once

#include <accel/detail/control/job.hpp>

#include <sched.h>
#include <cstdint>
#include <string>

namespace accel::detail {

class Deadline {
 public:
  Deadline(Job& job, const Call& call) : job_(job), call_(call), next_notice_(notice_interval(job.timeout())) {}

  /// Throws if the wait cannot end well. Call it several times a second.
  void poll() {
    job_.check();
    job_.check_departures();
    const double seconds = clock_.seconds();
    const bool gave_up = !call_.no_timeout && seconds > job_.timeout();
    if (!gave_up && seconds < next_notice_) return;
    next_notice_ *= 2;
    const std::string call = job_.calls().describe(call_);
    Message waiting(MessageType::waiting);
    add_sequence(waiting, call_.sequence);
    waiting.add(call);
    waiting.add(static_cast<std::uint64_t>(seconds * 10));
    waiting.add(gave_up);
    if (!gave_up) return job_.send(waiting);
    job_.report(waiting, {Failure::Kind::timeout,
                          cat(who(job_.world()), " gave up on ", call, " after ", job_.timeout(),
                              " s, and rank 0 is not responding. If it is only slow, raise ACCEL_TIMEOUT.")});
    job_.check();
  }

 private:
  Job& job_;
  Call call_;
  Stopwatch clock_;
  double next_notice_;
};

/// Returns once `ready()`. It yields the core at first, for a short wait's sake, and then sleeps.
template <class Predicate>
void poll_until(Job& job, const Call& call, const Predicate& ready) {
  if (ready()) return;
  Deadline deadline(job, call);
  for (const double start = now(); !ready(); deadline.poll()) {
    now() - start < 2e-3 ? (void)::sched_yield() : sleep_for(50e-6);
  }
}

}  // namespace accel::detail
