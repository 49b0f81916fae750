/// @file
/// Passes the ranks' output on in whole lines, so that no rank writes into the middle of another's.
/// It never blocks, so the launcher still obeys signals and deadlines when its output is not being read.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/base/clock.hpp>
#include <accel/detail/base/fd.hpp>
#include <accel/detail/base/log.hpp>
#include <accel/detail/launch/standard_streams.hpp>

#include <poll.h>
#include <sys/stat.h>
#include <array>
#include <climits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace accel::detail {

class OutputForwarder {
 public:
  OutputForwarder() {
    struct stat out{};
    struct stat err{};
    one_file_ = ::fstat(STDOUT_FILENO, &out) == 0 && ::fstat(STDERR_FILENO, &err) == 0 && out.st_dev == err.st_dev &&
                out.st_ino == err.st_ino;
  }

  /// Returns the writing end of a new pipe whose lines go to `target`.
  Fd open(int target) {
    std::array<int, 2> ends{};
    check_errno(::pipe2(ends.data(), O_CLOEXEC), "opening a pipe for a rank's output");
    sources_.push_back({Fd(ends[0]), target, ::isatty(target) != 0});
    (void)::fcntl(ends[0], F_SETFL, O_NONBLOCK);
    return Fd(ends[1]);
  }

  /// Whether the reader has yet to take something. The ranks' pipes are left to fill meanwhile.
  [[nodiscard]] bool backed_up() const noexcept { return !backlog_.empty(); }

  /// The errno of the first write that failed, or 0.
  [[nodiscard]] int error() const noexcept { return error_; }

  void add_interest(std::vector<pollfd>& entries) const {
    if (backed_up()) return entries.push_back({backlog_[next_].target, POLLOUT, 0});
    for (const Source& source : sources_) entries.push_back({source.pipe.get(), POLLIN, 0});
  }

  /// Passes on what has arrived, as far as the reader takes it.
  void pump() {
    if (!backed_up()) {
      for (Source& source : sources_) collect(source);
    }
    flush();
  }

  /// Takes the rest of the ranks' output, without waiting for programs that they started and that still hold the pipes.
  void close() {
    for (Source& source : sources_) {
      for (std::size_t blocks = largest_pipe / block_bytes; blocks > 0 && fill(source);) --blocks;
      source.pipe = {};
      pass_on(source, source.pending.size());
    }
  }

  /// The launcher's own notice, on a line of its own.
  void say(std::string_view text) {
    own_.pending = cat("accel: ", text, '\n');
    pass_on(own_, own_.pending.size());
  }

 private:
  static constexpr std::size_t block_bytes = 65536;
  static constexpr std::size_t largest_pipe = std::size_t{1} << 20U;
  static constexpr std::size_t longest_line = std::size_t{1} << 20U;

  struct Source {
    Fd pipe;
    int target;
    bool terminal;
    std::string pending = {};
    double passed = 0;  ///< When `pending` began.
  };

  struct Piece {
    int target;
    std::string text;
    std::size_t sent = 0;
  };

  /// Says whether anything came.
  static bool fill(Source& source) {
    if (!source.pipe) return false;
    std::array<char, block_bytes> block;
    const auto got = ::read(source.pipe.get(), block.data(), block.size());
    if (got == 0) source.pipe = {};
    if (got <= 0) return false;
    if (source.pending.empty()) source.passed = now();
    source.pending.append(block.data(), static_cast<std::size_t>(got));
    return true;
  }

  void collect(Source& source) {
    fill(source);
    const auto newline = source.pending.rfind('\n');
    if (newline != std::string::npos) pass_on(source, newline + 1);
    // A person needs to see prompts and progress bars, which end in no newline.
    const bool shown = source.terminal && (source.pending.starts_with('\r') || now() - source.passed > 0.2);
    if (shown || !source.pipe || source.pending.size() > longest_line) pass_on(source, source.pending.size());
  }

  void pass_on(Source& source, std::size_t bytes) {
    if (bytes == 0) return;
    // Where both streams end in one place, an open line of either must be closed.
    const Source*& open_line = open_lines_[one_file_ || source.target == STDOUT_FILENO ? 0 : 1];
    if (open_line != nullptr && open_line != &source) backlog_.push_back({open_line->target, "\n"});
    backlog_.push_back({source.target, source.pending.substr(0, bytes)});
    open_line = source.pending[bytes - 1] == '\n' ? nullptr : &source;
    source.pending.erase(0, bytes);
    source.passed = now();
  }

  /// A pipe that polls as writable takes PIPE_BUF bytes without blocking.
  void flush() {
    while (next_ < backlog_.size()) {
      Piece& piece = backlog_[next_];
      pollfd writable{piece.target, POLLOUT, 0};
      if (::poll(&writable, 1, 0) <= 0) return;
      std::string_view part = std::string_view(piece.text).substr(piece.sent, PIPE_BUF);
      if (const auto newline = part.rfind('\n'); newline != std::string_view::npos) part = part.substr(0, newline + 1);
      const bool written = write_all(piece.target, part);
      piece.sent = written ? piece.sent + part.size() : piece.text.size();
      if (piece.sent == piece.text.size()) ++next_;
      if (written || error_ != 0) continue;
      error_ = errno;
      if (error_ != EPIPE) say(describe_lost_output(piece.target, error_));  // As `head` means it to be.
    }
    backlog_.clear();
    next_ = 0;
  }

  std::vector<Source> sources_;
  Source own_{{}, STDERR_FILENO, false};
  std::array<const Source*, 2> open_lines_{};
  bool one_file_ = false;
  std::vector<Piece> backlog_;
  std::size_t next_ = 0;
  int error_ = 0;
};

}  // namespace accel::detail
