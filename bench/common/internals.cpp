#include "internals.hpp"

#include <accel/detail/launchers/discover.hpp>

bool bench::has_outside_launcher() {
  using namespace accel::detail;
  return discover({Environment::current(), {}, ::getppid()}).assignment.has_value();
}
