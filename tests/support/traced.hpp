/// @file
/// Turns ACCEL_TRACE on for a while.
#pragma once

#include "captured_log.hpp"

#include <cstdlib>
#include <string>

namespace test {

/// Runs `action`, which starts and ends its own ranks, and returns what it logged.
inline std::string traced(const std::string& file, FunctionRef<void()> action) {
  struct Variable {
    explicit Variable(const std::string& value) { ::setenv("ACCEL_TRACE", value.c_str(), 1); }
    ~Variable() { ::unsetenv("ACCEL_TRACE"); }
  } const variable(file);
  return captured_log(action);
}

}  // namespace test
