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
#include <utility>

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

  ~StopSignals() { (void)restore(); }

  /// Puts the earlier handlers back, and says whether a signal had arrived by then.
  bool restore() noexcept {
    bool noted = arrived();
    for (std::size_t i = 0; i < watched.size(); ++i) {
      struct sigaction last{};
      if (std::exchange(owned_[i], false)) ::sigaction(watched[i], &previous_[i], &last);
      noted = noted || has_noted(last.sa_sigaction);
    }
    return noted;
  }

  [[nodiscard]] static bool arrived() noexcept {
    for (const int signal : watched) {
      struct sigaction now{};
      ::sigaction(signal, nullptr, &now);
      if (has_noted(now.sa_sigaction)) return true;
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

  static bool has_noted(Handler handler) noexcept { return is_ours(handler) && handler != on_signal<Stage::waiting>; }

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
