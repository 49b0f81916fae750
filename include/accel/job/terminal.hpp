/// @file
/// Lets a rank decide whether to draw progress bars and colours.
#pragma once

#include <unistd.h>
#include <cstdlib>

namespace accel {

/// Whether this rank's standard output ends at a terminal, directly or through accel's launcher. Ask it before you draw
/// progress bars or colours.
inline bool output_is_terminal() noexcept {
  const char* launcher = std::getenv("ACCEL_TERMINAL_OF");
  return ::isatty(STDOUT_FILENO) != 0 || (launcher != nullptr && std::strtol(launcher, nullptr, 10) == ::getppid());
}

}  // namespace accel
