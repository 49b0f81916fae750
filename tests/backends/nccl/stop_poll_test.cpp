// What listening for a signal asks of CUDA, by the double's counters.
#include <doctest/doctest.h>

#include <accel/detail/checkpoint/stop_poll.hpp>

#include "backend_under_test.hpp"
#include "cuda_double.hpp"

namespace test::stop_poll {

TEST_CASE("listening for a signal during short steps neither allocates nor waits for new work") {
  using Poll = accel::detail::StopPoll<Backend>;
  run_ranks(2, [](Group& group) {
    Poll poll(group, [] { return 0.0; });
    for (std::size_t step = 0; step < 2 * Poll::period; ++step) {
      if (step == 2) cuda_double::reset_counters();
      cuda_double::next_step();
      CHECK_FALSE(poll.after_step(false, {}));
    }
    CHECK(cuda_double::counters().collectives == 1);
    CHECK(cuda_double::counters().allocations == 0);
    CHECK(cuda_double::counters().youngest_wait == 2);
  });
}

}  // namespace test::stop_poll
