/// @file
/// Passes the ranks' output on in whole lines, so that no rank writes into the middle of another's.
#pragma once

#include <accel/core/clock.hpp>
#include <accel/core/error.hpp>
#include <accel/core/fd.hpp>
#include <accel/core/log.hpp>

#include <poll.h>
#include <array>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

namespace accel {

/// Whether this rank's standard output ends at a terminal, directly or through accel's launcher.
inline bool output_is_terminal() noexcept {
  const char* launcher = std::getenv("ACCEL_TERMINAL_OF");
  return ::isatty(STDOUT_FILENO) != 0 || (launcher != nullptr && std::strtol(launcher, nullptr, 10) == ::getppid());
}

namespace detail {

class Relay {
 public:
  /// Returns the writing end of a new pipe whose lines go to `target`.
  Fd open(int target) {
    std::array<int, 2> ends{};
    check_errno(::pipe2(ends.data(), O_CLOEXEC), "opening a pipe for a rank's output");
    sources_.push_back({Fd(ends[0]), target, ::isatty(target) != 0});
    (void)::fcntl(ends[0], F_SETFL, O_NONBLOCK);
    return Fd(ends[1]);
  }

  void add_interest(std::vector<pollfd>& entries) const {
    for (const Source& source : sources_) entries.push_back({source.pipe.get(), POLLIN, 0});
  }

  /// Passes on what has arrived.
  void pump() {
    for (Source& source : sources_) {
      fill(source);
      const auto newline = source.pending.rfind('\n');
      if (newline != std::string::npos) pass_on(source, newline + 1);
      // A person needs to see prompts and progress bars, which end in no newline.
      const bool shown = source.terminal && (source.pending.starts_with('\r') || now() - source.passed > 0.2);
      if (shown || !source.pipe || source.pending.size() > longest_line) pass_on(source, source.pending.size());
    }
  }

  /// Passes on the rest, without waiting for programs that the ranks started and that still hold the pipes.
  void drain() {
    pump();
    for (Source& source : sources_) pass_on(source, source.pending.size());
  }

 private:
  static constexpr std::size_t longest_line = std::size_t{1} << 20U;

  struct Source {
    Fd pipe;
    int target;
    bool terminal;
    std::string pending = {};
    double passed = 0;  ///< When `pending` began.
  };

  static void fill(Source& source) {
    if (!source.pipe) return;
    std::array<char, 65536> block;  // All that a pipe holds.
    const auto got = ::read(source.pipe.get(), block.data(), block.size());
    if (got == 0) source.pipe = {};
    if (got <= 0) return;
    if (source.pending.empty()) source.passed = now();
    source.pending.append(block.data(), static_cast<std::size_t>(got));
  }

  void pass_on(Source& source, std::size_t bytes) {
    if (bytes == 0) return;
    // A terminal shows both streams on one screen, so there an open line of either must be closed.
    const Source*& open_line = open_lines_[source.terminal || source.target == STDOUT_FILENO ? 0 : 1];
    if (open_line != nullptr && open_line != &source) write_all(open_line->target, "\n");
    write_all(source.target, std::string_view(source.pending).substr(0, bytes));
    open_line = source.pending[bytes - 1] == '\n' ? nullptr : &source;
    source.pending.erase(0, bytes);
    source.passed = now();
  }

  std::vector<Source> sources_;
  std::array<const Source*, 2> open_lines_{};
};

}  // namespace detail
}  // namespace accel
