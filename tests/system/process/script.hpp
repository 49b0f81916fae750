/// @file
/// What goes wrong in the subject, and when. Each cue is an argument RANK:MOMENT:ACTION or RANK:MOMENT:ACTION=NUMBER.
/// RANK may be `all`. A moment is a step's number or a word that subject.cpp uses.
#pragma once

#include <accel/detail/base/clock.hpp>
#include <accel/detail/base/fd.hpp>
#include <accel/detail/base/log.hpp>
#include <accel/detail/base/text.hpp>

#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace test {

class Script {
 public:
  Script(int rank, char** first, char** last) : rank_(rank) {
    for (const std::string_view text : std::vector<std::string_view>(first, last)) {
      const auto moment = text.find(':') + 1;
      const auto action = text.find(':', moment) + 1;
      const auto number = std::min(text.find('='), text.size());
      if (!text.starts_with("all:") && !text.starts_with(accel::detail::cat(rank, ':'))) continue;
      cues_.push_back({text.substr(moment, action - 1 - moment), text.substr(action, number - action),
                       number == text.size() ? 0 : std::stoi(std::string(text.substr(number + 1)))});
    }
  }

  /// The number of a cue that the caller carries out.
  template <class Moment>
  [[nodiscard]] std::optional<int> has(const Moment& moment, std::string_view action) const {
    for (const Cue& cue : cues_) {
      if (cue.action == action && cue.moment == accel::detail::cat(moment)) return cue.number;
    }
    return std::nullopt;
  }

  /// Carries out the cues that need nothing from the caller, in the order given.
  template <class Moment>
  void play(const Moment& moment) const {
    for (const Cue& cue : cues_) {
      if (cue.moment == accel::detail::cat(moment) && !play(cue.moment, cue.action, cue.number)) return;
    }
  }

 private:
  struct Cue {
    std::string_view moment;
    std::string_view action;
    int number;
  };

  /// After `once`, the moment's other cues are carried out only in the first start that comes to it.
  bool play(std::string_view moment, std::string_view action, int number) const {
    const std::string once = accel::detail::cat("once-", rank_, '-', moment);
    if (action == "say") std::printf("rank %d is at %s\n", rank_, std::string(moment).c_str()), flush();
    if (action == "mutter") std::printf("no newline"), flush();
    if (action == "silence") ::close(STDOUT_FILENO);
    if (action == "throw") throw std::runtime_error("the sample is damaged");
    if (action == "exit") std::exit(number);
    if (action == "abort") (void)std::fputs("an assertion failed\n", stderr), std::abort();
    if (action == "signal") ::kill(::getpid(), number);
    if (action == "signal-launcher") ::kill(::getppid(), number);
    if (action == "ignore") (void)std::signal(number, SIG_IGN);
    if (action == "handle") (void)std::signal(number, [](int) { accel::detail::write_all(1, "the handler ran\n"); });
    if (action == "once" && !accel::detail::Fd(::open(once.c_str(), O_CREAT | O_EXCL | O_WRONLY, 0600))) return false;
    if (action == "sleep") sleep(number);
    if (action == "nap") accel::detail::sleep_for(number * 1e-3);
    if (action == "fork" && ::fork() == 0) sleep(600), ::_exit(0);
    if (action == "worker") run_workers(number);
    if (action == "measure") measure();
    return true;
  }

  static void flush() { (void)std::fflush(stdout); }

  /// Forks children that are sent `signal` at once or, if it is 0, that call `exit`.
  static void run_workers(int signal) {
    for (int worker = 0; worker < 20; ++worker) {
      const pid_t pid = ::fork();
      if (pid == 0) sleep(signal != 0 ? 2 : 0), std::exit(0);
      ::kill(pid, signal);
      int status = 0;
      ::waitpid(pid, &status, 0);
      if (status != signal) throw std::runtime_error(accel::detail::cat("a worker ended with ", status));
    }
  }

  /// Whatever signals come.
  static void sleep(int seconds) {
    for (const double end = accel::detail::now() + seconds; accel::detail::now() < end;) accel::detail::sleep_for(0.02);
  }

  void measure() const {
    const std::string pages = *accel::detail::read_file("/proc/self/statm");
    const long resident = std::stol(pages.substr(pages.find(' '))) * ::sysconf(_SC_PAGESIZE);
    const struct mallinfo2 heap = ::mallinfo2();
    std::printf("rank %d has %ld resident and %zu allocated\n", rank_, resident, heap.uordblks + heap.hblkhd);
  }

  int rank_;
  std::vector<Cue> cues_;
};

}  // namespace test
