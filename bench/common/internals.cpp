#include "internals.hpp"

#include <accel/detail/launchers/discover.hpp>

namespace bench {

Task this_task() {
  using namespace accel::detail;
  const auto env = Environment::current();
  const LaunchInfo info = discover({env, {}, ::getppid()});
  const bool own = info.launcher == "accel";
  return {.is_own_rank = own,
          .has_launcher = !own && info.assignment,
          .ranks = env.integer(ranks_per_task_variable, 1, max_local_ranks).value_or(1),
          .place = own ? env.integer(entry_variable, 0, max_local_ranks).value_or(0) : 0};
}

}  // namespace bench
