/// @file
/// Descriptors that a forked child, such as a data loader's worker, does not keep. Linux has no flag for that, so the
/// mark is the descriptor's signal for O_ASYNC, which these never use. That needs no list and no lock.
#pragma once

#include <accel/detail/base/fd.hpp>
#include <accel/detail/base/parse.hpp>

#include <dirent.h>
#include <pthread.h>
#include <csignal>

namespace accel::detail {

inline constexpr int close_on_fork_mark = SIGSTKFLT;

template <class Visitor>
void for_each_descriptor(const Visitor& visit) noexcept {
  DIR* const all = ::opendir("/proc/self/fd");
  if (all == nullptr) return;
  while (const dirent* entry = ::readdir(all)) visit(parse_number<int>(entry->d_name).value_or(-1));
  ::closedir(all);
}

/// The numbers stay taken, as the child has copies of the objects that own them.
inline void replace_marked_descriptors() noexcept {
  const Fd nothing(::open("/dev/null", O_RDWR | O_CLOEXEC));
  for_each_descriptor([&](int fd) {
    if (::fcntl(fd, F_GETSIG) == close_on_fork_mark) ::dup3(nothing.get(), fd, O_CLOEXEC);
  });
}

inline void close_on_fork(int fd) noexcept {
  [[maybe_unused]] static const int registered = ::pthread_atfork(nullptr, nullptr, replace_marked_descriptors);
  (void)::fcntl(fd, F_SETSIG, close_on_fork_mark);
}

}  // namespace accel::detail
