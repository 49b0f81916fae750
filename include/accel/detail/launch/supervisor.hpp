/// @file
/// Starts this host's ranks as an exec of the running program, and watches them until the last has gone.
/// The kernel kills the ranks if the launcher dies, so none is left behind even after SIGKILL.
#pragma once

#include <accel/detail/base/clock.hpp>
#include <accel/detail/base/environment.hpp>
#include <accel/detail/base/log.hpp>
#include <accel/detail/launch/output_forwarder.hpp>
#include <accel/detail/launch/signal_queue.hpp>
#include <accel/job/exit_status.hpp>
#include <accel/job/terminal.hpp>

#include <sys/prctl.h>
#include <sys/wait.h>
#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

namespace accel::detail {

struct RankStart {
  int rank;  ///< For messages. Rank 0 alone gets standard input.
  Environment environment;
};

class Supervisor {
 public:
  /// The ranks have `grace` seconds to end after a signal, and one may stay stopped for `timeout`.
  Supervisor(std::vector<std::string> arguments, double grace, double timeout)
      : arguments_(std::move(arguments)), grace_(grace), timeout_(timeout) {}

  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;

  ~Supervisor() {
    signal_all(SIGKILL);
    for (const Child& child : children_) ::waitpid(child.pid, nullptr, 0);
  }

  /// Returns the status of the rank that failed first (128 plus a signal's number), or else `exit_stopped`. It is 0
  /// only if all finished and all of their output was written.
  int run(std::vector<RankStart> ranks) {
    (void)std::fflush(nullptr);
    for (RankStart& rank : ranks) start(rank);
    while (!children_.empty()) {
      serve();
      watch_for_freezes();
      if (!killed_ && kill_at_ && time_ >= *kill_at_) kill_the_rest();
    }
    output_.close();
    if (!report_.empty()) output_.say(report_);
    // A pager may take any time to read the rest, unless the job was told to end.
    for (const double ended = time_; output_.backed_up() && (signal_ == 0 || time_ < ended + wind_down_seconds);)
      serve();
    if (status_ != 0 || failed_) return status_ != 0 ? status_ : 1;
    if (stopped_) return exit_stopped;
    return output_.error() == 0 ? 0 : output_.error() == EPIPE ? 128 + SIGPIPE : 1;
  }

 private:
  /// Seconds that the other ranks are given to notice a failure and report it.
  static constexpr double wind_down_seconds = 2;

  /// `timeout` and other wrappers signal both their child and its group, which is not a second Ctrl-C.
  static constexpr double echo_seconds = 0.1;

  struct Child {
    pid_t pid;
    int rank;
    std::optional<double> stopped_since = {};
  };

  static std::vector<char*> pointers(const std::vector<std::string>& texts) {
    std::vector<char*> list;
    list.reserve(texts.size() + 1);
    for (const std::string& text : texts) list.push_back(const_cast<char*>(text.c_str()));
    list.push_back(nullptr);
    return list;
  }

  /// By its real path, so that `ps` shows its name, unless a rebuild has replaced the file.
  static std::string program() {
    std::array<char, 4096> path{};
    const bool found = ::readlink("/proc/self/exe", path.data(), path.size() - 1) > 0;
    return found && ::access(path.data(), X_OK) == 0 ? path.data() : "/proc/self/exe";
  }

  void start(RankStart& rank) {
    const pid_t launcher = ::getpid();
    if (output_is_terminal()) rank.environment.set("ACCEL_TERMINAL_OF", cat(launcher));
    const Fd out = output_.open(STDOUT_FILENO);
    const Fd err = output_.open(STDERR_FILENO);
    const Fd nothing(::open("/dev/null", O_RDONLY | O_CLOEXEC));
    const auto argv = pointers(arguments_);
    const auto envp = pointers(rank.environment.entries());
    const std::string cannot_run = cat("accel: cannot run ", program_, " again as rank ", rank.rank, '\n');
    const pid_t pid = check_errno(::fork(), "starting a rank");
    if (pid != 0) return children_.push_back({pid, rank.rank});

    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (::getppid() != launcher) ::_exit(1);  // It died before the line above.
    if (rank.rank != 0) ::dup2(nothing.get(), STDIN_FILENO);
    ::dup2(out.get(), STDOUT_FILENO);
    ::dup2(err.get(), STDERR_FILENO);
    signals_.restore();
    ::execve(program_.c_str(), argv.data(), envp.data());
    write_all(STDERR_FILENO, cannot_run);
    ::_exit(127);
  }

  void serve() {
    entries_.assign(1, {signals_.fd(), POLLIN, 0});
    output_.add_interest(entries_);
    (void)::poll(entries_.data(), entries_.size(), 100);
    time_ = clock_.seconds();
    while (const int signal = signals_.next()) {
      if (signal != SIGCHLD) forward(signal);
    }
    reap();
    output_.pump();
  }

  /// The launcher's reader has gone, not the ranks', and they may ignore SIGPIPE for their own sockets' sake.
  static int passed_on_as(int signal) noexcept { return signal == SIGPIPE ? SIGTERM : signal; }

  void forward(int signal) {
    if (signal == SIGINT && signal_ == SIGINT) {
      if (time_ > signalled_at_ + echo_seconds) kill_within(0);
      return;
    }
    if (signal == SIGPIPE && signal_ != 0) return;  // Ctrl-C has ended `tee` too.
    signal_all(passed_on_as(signal));
    // The user signals mean whatever the program wants, so they start no clock.
    if (signal == SIGUSR1 || signal == SIGUSR2) return;
    signal_all(SIGCONT);  // A stopped rank cannot act on it.
    signal_ = signal;
    signalled_at_ = time_;
    kill_within(grace_);
  }

  void reap() {
    int status = 0;
    // As a container's first process, the launcher inherits every orphan.
    for (pid_t pid = 0; (pid = ::waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0;) {
      const auto child = std::find_if(children_.begin(), children_.end(), [pid](Child c) { return c.pid == pid; });
      if (child == children_.end()) continue;
      child->stopped_since = WIFSTOPPED(status) ? std::optional(time_) : std::nullopt;
      if (WIFSTOPPED(status) || WIFCONTINUED(status)) continue;
      note_exit(child->rank, status);
      children_.erase(child);
    }
  }

  /// The control channel names a frozen rank, unless all are frozen or the others have finished.
  void watch_for_freezes() {
    for (const Child& child : children_) {
      if (failed_ || !child.stopped_since || time_ < *child.stopped_since + timeout_ + 2 * wind_down_seconds) continue;
      failed_ = true;
      report_ = cat("rank ", child.rank, " is frozen: a signal stopped it more than ", timeout_,
                    " s ago. It is process ", child.pid, ". If that was meant, raise ACCEL_TIMEOUT.");
      kill_within(0);
    }
  }

  void note_exit(int rank, int wait_status) {
    const int signal = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0;
    const int status = signal != 0 ? 128 + signal : WEXITSTATUS(wait_status);
    stopped_ = stopped_ || status == exit_stopped;
    if (status == 0 || status == exit_stopped) return;
    failed_ = true;
    kill_within(wind_down_seconds);
    if (status_ != 0 || status == exit_other_rank_failed || (killed_ && signal == SIGKILL)) return;
    status_ = status;
    if (signal != 0 && signal == passed_on_as(signal_)) {
      status_ = 128 + signal_;
      if (signal_ != SIGPIPE) report_ = cat("the job was ended by ", describe(signal), '.');
    } else if (signal != 0) {
      report_ = cat("rank ", rank, " was killed by ", describe(signal),
                    signal == SIGKILL ? ". If nobody sent it, the host may have run out of memory." : ".");
    } else if (status != 1) {  // With 1 it has said why itself.
      report_ = cat("rank ", rank, " exited with status ", status, '.');
    }
  }

  static std::string describe(int signal) { return cat("signal ", signal, " (", ::strsignal(signal), ')'); }

  void kill_within(double seconds) { kill_at_ = std::min(kill_at_.value_or(time_ + seconds), time_ + seconds); }

  void kill_the_rest() {
    if (children_.empty()) return;
    if (signal_ != 0 && !failed_) {
      status_ = 128 + signal_;
      report_ =
          cat("killed ", counted(children_.size(), "rank"), " that had not yet ended on ", describe(signal_),
              time_ < signalled_at_ + grace_ ? "." : cat(" after ", grace_, " s. To allow longer, raise ACCEL_GRACE."));
    }
    killed_ = true;
    signal_all(SIGKILL);
  }

  void signal_all(int signal) const noexcept {
    // Queued, so that a rank can tell this copy of a Ctrl-C from the terminal's own.
    for (const Child& child : children_) {
      if (::sigqueue(child.pid, signal, {}) != 0) ::kill(child.pid, signal);
    }
  }

  std::vector<std::string> arguments_;
  std::string program_ = program();
  double grace_;
  double timeout_;
  OutputForwarder output_;
  SignalQueue signals_;
  std::vector<pollfd> entries_;
  Stopwatch clock_;
  double time_ = 0;
  std::vector<Child> children_;
  std::optional<double> kill_at_;
  std::string report_;
  int signal_ = 0;  // The last that asked the job to end.
  double signalled_at_ = 0;
  int status_ = 0;
  bool failed_ = false;
  bool stopped_ = false;
  bool killed_ = false;
};

}  // namespace accel::detail
