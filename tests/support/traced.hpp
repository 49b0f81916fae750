/// @file
/// Turns ACCEL_TRACE on for a while.
#pragma once

#include "captured_log.hpp"
#include "variable.hpp"

#include <string>

namespace test {

/// Runs `action`, which starts and ends its own ranks, and returns what it logged.
inline std::string traced(const std::string& file, FunctionRef<void()> action) {
  const Variable trace("ACCEL_TRACE", file);
  return captured_log(action);
}

}  // namespace test
