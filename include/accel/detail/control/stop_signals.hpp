/// @file
/// Turns the signals that would end a job into a request to stop, for as long as a StopSignals lives.
///
/// The only state is the kernel's: a handler notes a signal by installing its successor. So there is no global, and
/// all ranks that are threads of one process see the same request.
#pragma once

#include <accel/detail/base/log.hpp>

#include <pthread.h>
#include <unistd.h>
#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <string_view>
#include <utility>

namespace accel::detail {

/// Stands in for the default action, which the kernel does not give to a container's first process.
inline void exit_as_if_killed(int signal) { ::_exit(128 + signal); }

/// Unlike SIG_IGN, it is not passed on to programs that this one starts.
inline void do_nothing_on(int /*signal*/) {}

/// Ctrl-C ends `tee` too. A job that is stopping must not then die of its last words, and hide its status.
inline void outlive_broken_pipes() noexcept {
  struct sigaction action{};
  if (::sigaction(SIGPIPE, nullptr, &action) != 0 || action.sa_handler != SIG_DFL) return;
  action.sa_handler = do_nothing_on;
  action.sa_flags = SA_RESTART;
  ::sigaction(SIGPIPE, &action, nullptr);
}

class StopSignals {
 public:
  StopSignals() noexcept {
    [[maybe_unused]] static const int registered = ::pthread_atfork(before_fork, after_fork, after_fork_in_child);
  }

  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;

  ~StopSignals() { (void)restore(); }

  /// Installs the handlers that are not in place.
  void install() noexcept {
    for (Slot& slot : slots_) {
      const struct sigaction now = action_of(slot.signal);
      // Under nohup, or in the background of a script, the user wants the signal ignored.
      if (now.sa_handler == SIG_IGN || is_ours(now) || (is_programs(now) && !slot.asks_to_stop())) continue;
      slot = {slot.signal, slot.name, now, true};
      set_handler(slot.signal, on_signal<Stage::waiting>);
    }
  }

  /// Puts the earlier handlers back, but not over one that the program has set since. Returns a signal that had
  /// arrived by then, or 0.
  int restore() noexcept {
    int noted = 0;
    for (Slot& slot : slots_) {
      struct sigaction last = action_of(slot.signal);
      if (std::exchange(slot.owned, false) && is_ours(last)) ::sigaction(slot.signal, &slot.previous, &last);
      if (noted == 0 && has_noted(last)) noted = slot.signal;
    }
    return noted;
  }

  [[nodiscard]] bool arrived() const noexcept {
    return std::any_of(slots_.begin(), slots_.end(),
                       [](const Slot& slot) { return has_noted(action_of(slot.signal)); });
  }

  /// The same, and it warns, once, where the program's handler and accel's have displaced each other.
  /// They are not chained: a handler that ends the process, or one rank's loop, would cut off the save.
  [[nodiscard]] bool poll() {
    bool noted = false;
    for (Slot& slot : slots_) {
      const struct sigaction now = action_of(slot.signal);
      noted = noted || has_noted(now);
      if (!slot.owned || !slot.asks_to_stop()) continue;
      const bool displaced = !is_ours(now) && now.sa_handler != SIG_IGN;
      if (!(displaced || (has_noted(now) && is_programs(slot.previous))) || std::exchange(slot.warned, true)) continue;
      warn(displaced ? cat("the program's handler for ", slot.name, " has replaced the one that saves a checkpoint")
                     : cat("Checkpoints took ", slot.name, ", so the program's own handler for it did not run"),
           ". To have both, set stop_on_signals to false, and call ddp.request_stop() once your handler has run.");
    }
    return noted;
  }

 private:
  enum class Stage { waiting, asked, pressed };
  using Handler = void (*)(int, siginfo_t*, void*);

  struct Slot {
    int signal;
    std::string_view name;
    struct sigaction previous = {};
    bool owned = false;
    bool warned = false;

    /// The other two say that the output has gone. A program that handles them has its own use for them.
    [[nodiscard]] bool asks_to_stop() const noexcept { return signal != SIGHUP && signal != SIGPIPE; }
  };

  static constexpr std::array<Slot, 5> watched() noexcept {
    return {{{SIGTERM, "SIGTERM"}, {SIGINT, "SIGINT"}, {SIGUSR1, "SIGUSR1"}, {SIGHUP, "SIGHUP"}, {SIGPIPE, "SIGPIPE"}}};
  }

  static struct sigaction action_of(int signal) noexcept {
    struct sigaction action{};
    ::sigaction(signal, nullptr, &action);
    return action;
  }

  static bool has_noted(const struct sigaction& action) noexcept {
    return action.sa_sigaction == on_signal<Stage::asked> || action.sa_sigaction == on_signal<Stage::pressed>;
  }

  static bool is_ours(const struct sigaction& action) noexcept {
    return action.sa_sigaction == on_signal<Stage::waiting> || has_noted(action);
  }

  /// For an action that is neither ours nor SIG_IGN.
  static bool is_programs(const struct sigaction& action) noexcept {
    return action.sa_handler != SIG_DFL && action.sa_handler != exit_as_if_killed && action.sa_handler != do_nothing_on;
  }

  static void set_handler(int signal, Handler handler) noexcept {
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
      set_handler(signal, pressed ? on_signal<Stage::pressed> : on_signal<Stage::asked>);
    }
    errno = saved;
  }

  static sigset_t& mask_before_fork() noexcept {
    thread_local sigset_t mask;
    return mask;
  }

  /// A signal that is sent to a new child must wait until the child has dropped the handlers.
  static void before_fork() noexcept {
    sigset_t all;
    sigfillset(&all);
    ::pthread_sigmask(SIG_BLOCK, &all, &mask_before_fork());
  }

  static void after_fork() noexcept { ::pthread_sigmask(SIG_SETMASK, &mask_before_fork(), nullptr); }

  static void after_fork_in_child() noexcept {
    for (const Slot& slot : watched()) {
      const struct sigaction now = action_of(slot.signal);
      if (is_ours(now) || now.sa_handler == do_nothing_on) (void)std::signal(slot.signal, SIG_DFL);
    }
    after_fork();
  }

  std::array<Slot, 5> slots_ = watched();
};

}  // namespace accel::detail
