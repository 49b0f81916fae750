/// @file
/// Turns SIGTERM, SIGINT and SIGUSR1 into a request to stop, for as long as a StopSignals lives.
///
/// The only state is the kernel's: a handler notes a signal by installing its successor. So there is no global, and
/// all ranks that are threads of one process see the same request.
#pragma once

#include <array>
#include <cerrno>
#include <csignal>
#include <cstddef>

namespace accel::detail {

class StopSignals {
 public:
  StopSignals() noexcept {
    for (std::size_t i = 0; i < watched.size(); ++i) {
      ::sigaction(watched[i], nullptr, &previous_[i]);
      // Under nohup, or in the background of a script, the user wants the signal ignored.
      owned_[i] = previous_[i].sa_handler != SIG_IGN && !is_ours(previous_[i].sa_sigaction);
      if (owned_[i]) install(watched[i], on_signal<Stage::waiting>);
    }
  }

  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;

  ~StopSignals() {
    for (std::size_t i = 0; i < watched.size(); ++i) {
      if (owned_[i]) ::sigaction(watched[i], &previous_[i], nullptr);
    }
  }

  [[nodiscard]] static bool arrived() noexcept {
    for (const int signal : watched) {
      struct sigaction now{};
      ::sigaction(signal, nullptr, &now);
      if (is_ours(now.sa_sigaction) && now.sa_sigaction != on_signal<Stage::waiting>) return true;
    }
    return false;
  }

 private:
  enum class Stage { waiting, asked, pressed };
  using Handler = void (*)(int, siginfo_t*, void*);

  static constexpr std::array watched{SIGTERM, SIGINT, SIGUSR1};

  static bool is_ours(Handler handler) noexcept {
    return handler == on_signal<Stage::waiting> || handler == on_signal<Stage::asked> ||
           handler == on_signal<Stage::pressed>;
  }

  static void install(int signal, Handler handler) noexcept {
    struct sigaction action{};
    action.sa_sigaction = handler;
    action.sa_flags = SA_SIGINFO | SA_RESTART;
    ::sigaction(signal, &action, nullptr);
  }

  /// A second Ctrl-C ends the process. accel's launcher queues its copy of a signal, so that one is not counted.
  template <Stage Now>
  static void on_signal(int signal, siginfo_t* info, void* /*context*/) {
    const int saved = errno;
    const bool pressed = signal == SIGINT && info->si_code != SI_QUEUE;
    if (pressed && Now == Stage::pressed) {
      (void)std::signal(signal, SIG_DFL);
      (void)std::raise(signal);
    } else if (pressed || Now == Stage::waiting) {
      install(signal, pressed ? on_signal<Stage::pressed> : on_signal<Stage::asked>);
    }
    errno = saved;
  }

  std::array<struct sigaction, watched.size()> previous_{};
  std::array<bool, watched.size()> owned_{};
};

}  // namespace accel::detail
