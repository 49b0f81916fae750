/// @file
/// Notices and warnings on standard error. Each is one unbuffered write, so it stays whole and survives an abort.
#pragma once

#include <accel/detail/base/text.hpp>

#include <poll.h>
#include <unistd.h>
#include <cerrno>
#include <string_view>

namespace accel::detail {

/// Writes all of `bytes`, and says whether that worked.
inline bool write_all(int fd, std::string_view bytes) noexcept {
  while (!bytes.empty()) {
    const auto written = ::write(fd, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(written));
    } else if (errno == EAGAIN) {  // Whoever shares the descriptor made it non-blocking.
      pollfd writable{fd, POLLOUT, 0};
      (void)::poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

[[gnu::noinline]] inline void write_notice(std::initializer_list<TextPart> parts) {
  write_all(STDERR_FILENO, cat("accel: ", concatenate(parts), '\n'));
}

template <class... Parts>
[[gnu::always_inline]] inline void notice(const Parts&... parts) {
  write_notice({parts...});
}

template <class... Parts>
[[gnu::always_inline]] inline void warn(const Parts&... parts) {
  write_notice({"warning: ", parts...});
}

}  // namespace accel::detail
