/// @file
/// Standard descriptors that are closed when a job starts, and output that never arrived.
#pragma once

#include <accel/detail/base/fd.hpp>
#include <accel/detail/base/text.hpp>

#include <poll.h>
#include <cstdio>
#include <string>
#include <system_error>

namespace accel::detail {

/// Call it before opening anything. A socket or a checkpoint would otherwise take a closed one's number, and be
/// printed into.
inline void fill_closed_standard_descriptors() noexcept {
  int fd = 0;
  while ((fd = ::open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO) {
    if (fd != STDIN_FILENO) std::clearerr(fd == STDOUT_FILENO ? stdout : stderr);
  }
  const Fd spare(fd);
}

/// Whether `fd` is a pipe that nobody will read any more.
inline bool reader_has_gone(int fd) noexcept {
  pollfd entry{fd, 0, 0};
  return ::poll(&entry, 1, 0) > 0 && (entry.revents & POLLERR) != 0;
}

/// `error` is an errno, or 0 if that is not known.
inline std::string describe_lost_output(int fd, int error) {
  return cat("some output was lost: writing to standard ", fd == STDOUT_FILENO ? "output" : "error", " failed",
             error == 0 ? "" : cat(" (", std::generic_category().message(error), ')'),
             ". Check that its disk has room.");
}

}  // namespace accel::detail
