/// @file
/// A forked process, and a connection to it. It dies with its owner.
#pragma once

#include "internals.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <functional>
#include <string>
#include <utility>

namespace bench::cluster {

class Child {
 public:
  /// The caller must have one thread, and must not have used CUDA.
  explicit Child(const std::function<void(Connection&)>& body) {
    std::array<int, 2> ends{};
    check_errno(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "making a socket pair");
    connection_ = Connection(Fd(ends[0]));
    Connection to_parent{Fd(ends[1])};
    const pid_t parent = ::getpid();
    (void)std::fflush(nullptr);
    pid_ = check_errno(::fork(), "starting a process");
    if (pid_ != 0) return;
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
      if (::getppid() == parent) body(to_parent);
    } catch (const std::exception& error) {
      notice(message_of(error));
    }
    (void)std::fflush(nullptr);
    ::_exit(0);
  }

  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  ~Child() {
    kill();
    (void)wait_until(now() + 0.5);
  }

  [[nodiscard]] Connection& connection() noexcept { return connection_; }

  void kill() const noexcept {
    if (pid_ != 0) ::kill(pid_, SIGKILL);
  }

  /// Returns the signal that ended it, or 0. A process that is stuck in a driver outlasts even SIGKILL.
  int wait_until(double deadline) noexcept {
    int status = 0;
    for (; pid_ != 0 && now() < deadline; sleep_for(1e-3)) {
      if (::waitpid(pid_, &status, WNOHANG) != 0) pid_ = 0;
    }
    return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  }

 private:
  Connection connection_;
  pid_t pid_ = 0;
};

}  // namespace bench::cluster
