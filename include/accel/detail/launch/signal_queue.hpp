/// @file
/// Signals as a descriptor to poll, for the launcher's main thread.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/base/fd.hpp>

#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <array>
#include <csignal>
#include <cstddef>

namespace accel::detail {

class SignalQueue {
 public:
  SignalQueue() {
    require(::syscall(SYS_gettid) == ::getpid(),
            "launch was called on another thread than main's. Call it first in main, or use launch_threads.");
    sigset_t set;
    sigemptyset(&set);
    for (std::size_t i = 0; i < watched.size(); ++i) {
      ::sigaction(watched[i], nullptr, &previous_[i]);
      // Under nohup, or in the background of a script, the user wants the signal ignored.
      if (previous_[i].sa_handler != SIG_IGN || watched[i] == SIGCHLD) sigaddset(&set, watched[i]);
    }
    fd_ = Fd(check_errno(::signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK), "watching for signals"));
    ::pthread_sigmask(SIG_BLOCK, &set, &previous_mask_);
    struct sigaction action{};
    action.sa_handler = redirect;
    action.sa_flags = SA_RESTART;
    for (const int signal : watched) {
      if (sigismember(&set, signal) == 1) ::sigaction(signal, &action, nullptr);
    }
  }

  SignalQueue(const SignalQueue&) = delete;
  SignalQueue& operator=(const SignalQueue&) = delete;

  ~SignalQueue() {
    while (next() != 0) continue;
    restore();
  }

  /// Puts back what the process had. Safe between fork and exec.
  void restore() const noexcept {
    for (std::size_t i = 0; i < watched.size(); ++i) ::sigaction(watched[i], &previous_[i], nullptr);
    ::pthread_sigmask(SIG_SETMASK, &previous_mask_, nullptr);
  }

  [[nodiscard]] int fd() const noexcept { return fd_.get(); }

  /// The next waiting signal, or 0.
  int next() noexcept {
    signalfd_siginfo info{};
    return ::read(fd(), &info, sizeof info) == sizeof info ? static_cast<int>(info.ssi_signo) : 0;
  }

 private:
  static constexpr std::array watched{SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGPIPE};

  /// Threads that a library started before main, such as OpenBLAS's, do not block the signal and may be given it.
  static void redirect(int signal) {
    const int saved = errno;
    ::syscall(SYS_tgkill, ::getpid(), ::getpid(), signal);
    errno = saved;
  }

  Fd fd_;
  sigset_t previous_mask_{};
  std::array<struct sigaction, watched.size()> previous_{};
};

}  // namespace accel::detail
