/// @file
/// Tells a limit of this process or host from a peer that is not there yet, since only waiting for the latter helps.
#pragma once

#include <accel/core/error.hpp>

#include <sys/resource.h>
#include <cerrno>
#include <string_view>

namespace accel::detail {

/// Throws a SystemError if `code` says that a limit was met.
inline void check_limits(std::string_view doing, int code = errno) {
  if (code == EMFILE) {
    rlimit files{};
    (void)::getrlimit(RLIMIT_NOFILE, &files);
    throw SystemError(cat(doing, " failed: the process has reached its limit of ", files.rlim_cur,
                          " open files. Raise it with `ulimit -n`."));
  }
  if (code == ENFILE || code == ENOBUFS || code == ENOMEM) throw_errno(doing, code);
}

}  // namespace accel::detail
