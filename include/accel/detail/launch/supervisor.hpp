/// @file
/// Starts this host's ranks, passes signals on to them, and watches them until the last has gone.
#pragma once

#include <accel/detail/base/clock.hpp>
#include <accel/detail/base/environment.hpp>
#include <accel/detail/base/log.hpp>
#include <accel/detail/control/rank_board.hpp>
#include <accel/detail/launch/output_forwarder.hpp>
#include <accel/detail/launch/rank_process.hpp>
#include <accel/detail/launch/restart_rules.hpp>
#include <accel/detail/launch/signal_queue.hpp>
#include <accel/detail/launchers/own.hpp>
#include <accel/job/exit_status.hpp>

#include <sys/wait.h>
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace accel::detail {

/// For a job that may restart.
struct Supervision {
  std::function<Ruling::Order(bool have_joined)> orders = {};  ///< Asked several times a second.
  bool restarted = false;
  bool may_grow = false;
};

struct Ending {
  /// That of the rank that failed first (128 plus a signal's number), or else `exit_stopped`. It is 0 only if all
  /// finished and all of their output was written.
  int status = 0;
  Phase phase = Phase::finished;
  std::uint64_t steps = 0;    ///< The most that a rank had made.
  bool has_saved = false;     ///< The survivors of a lost rank have.
  bool has_advanced = false;  ///< A rank has saved a later step than it resumed from.
  bool signalled = false;     ///< The user has asked the job to end.
};

class Supervisor {
 public:
  /// The ranks have `grace` seconds to end after a signal, and one may stay stopped for `timeout`.
  Supervisor(std::vector<std::string> arguments, std::vector<RankStart> ranks, double grace, double timeout,
             SignalQueue& signals, Supervision supervision)
      : arguments_(std::move(arguments)),
        ranks_(std::move(ranks)),
        grace_(grace),
        timeout_(timeout),
        signals_(signals),
        supervision_(std::move(supervision)),
        board_(ranks_.size()) {}

  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;

  ~Supervisor() {
    signal_all(SIGKILL);
    for (const Child& child : children_) ::waitpid(child.pid, nullptr, 0);
  }

  Ending run() {
    (void)std::fflush(nullptr);
    for (std::size_t index = 0; index < ranks_.size(); ++index) start(index);
    while (!children_.empty()) {
      serve();
      if (supervision_.orders) follow_orders();
      watch_for_freezes();
      if (failed_at_) wind_down();
      if (kill_at_ && time_ >= *kill_at_) kill_the_rest();
    }
    output_.close();
    if (!report_.empty()) output_.say(report_);
    // A pager may take any time to read the rest, unless the job was told to end.
    for (const double ended = time_; output_.backed_up() && (signal_ == 0 || time_ < ended + wind_down_seconds);)
      serve();
    return ending();
  }

 private:
  /// Seconds that the other ranks are given to notice a failure and report it.
  static constexpr double wind_down_seconds = 2;

  /// `timeout` and other wrappers signal both their child and its group, which is not a second Ctrl-C.
  static constexpr double echo_seconds = 0.1;

  struct Child {
    pid_t pid;
    int rank;
    RankEntry* entry;
    std::optional<double> stopped_since = {};
    double useful_at = 0;  ///< When it was last seen to have something to save.
    bool killed = false;
  };

  template <class Holds>
  [[nodiscard]] bool any_entry(const Holds& holds) const {
    for (std::size_t index = 0; index < ranks_.size(); ++index) {
      if (holds(board_[index])) return true;
    }
    return false;
  }

  [[nodiscard]] bool any_is(RankEntry::State state) const {
    return any_entry([state](const RankEntry& entry) { return entry.state == state; });
  }

  [[nodiscard]] Ending ending() const {
    Ending ending;
    if (failed_at_) {
      ending = {status_ != 0 ? status_ : 1,
                own_error_ || any_is(RankEntry::State::failed) ? Phase::failed : Phase::lost};
    } else if (stopped_) {
      ending = {exit_stopped, board_[0].should_stop ? Phase::paused : Phase::stopped};
    } else if (status_ != 0 || output_.error() != 0) {
      ending.status = status_ != 0 ? status_ : output_.error() == EPIPE ? 128 + SIGPIPE : 1;
    }
    if (stopped_ && !board_[0].should_stop) ending.phase = Phase::stopped;
    for (std::size_t index = 0; index < ranks_.size(); ++index)
      ending.steps = std::max<std::uint64_t>(ending.steps, board_[index].steps);
    ending.has_advanced = any_entry([](const RankEntry& entry) { return entry.has_advanced.load(); });
    ending.has_saved = any_entry([](const RankEntry& entry) { return entry.has_saved.load(); });
    ending.signalled = signal_ != 0 || any_entry([](const RankEntry& entry) { return entry.has_had_signal.load(); }) ||
                       (ending.status != 0 && user_signal_at_ && time_ < *user_signal_at_ + grace_);
    return ending;
  }

  void start(std::size_t index) {
    RankStart& rank = ranks_[index];
    RankEntry& entry = board_[index];
    entry.may_restart = static_cast<bool>(supervision_.orders);
    entry.restarted = supervision_.restarted;
    entry.may_grow = supervision_.may_grow;
    rank.environment.set(board_variable, cat(board_.fd()));
    rank.environment.set(entry_variable, cat(index));
    children_.push_back({start_rank(arguments_, rank, output_, signals_, board_.fd()), rank.rank, &entry});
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
    if (signal == SIGUSR1) user_signal_at_ = time_;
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
      note_exit(*child, status);
      children_.erase(child);
    }
  }

  /// The control channel names a frozen rank, unless all are frozen or the others have finished.
  void watch_for_freezes() {
    const double limit = timeout_ + (ranks_.size() == 1 ? 0 : 2 * wind_down_seconds);
    for (const Child& child : children_) {
      if (failed_at_ || !child.stopped_since || time_ < *child.stopped_since + limit) continue;
      note_failure();
      report_ = cat("rank ", child.rank, " is frozen: a signal stopped it more than ", timeout_,
                    " s ago. It is process ", child.pid, ". If that was meant, raise ACCEL_TIMEOUT.");
      kill_within(0);
    }
  }

  /// A rank may be stuck although its job has failed, and no other may be here to end.
  void follow_orders() {
    const Ruling::Order order = supervision_.orders(!any_is(RankEntry::State::starting));
    if (order == Ruling::Order::abort || any_is(RankEntry::State::lost_a_rank) || any_is(RankEntry::State::failed))
      note_failure();
    for (const Child& child : children_)
      child.entry->should_stop = child.entry->should_stop || order == Ruling::Order::pause;
  }

  void note_failure() {
    if (!failed_at_) failed_at_ = time_;
    kill_within(std::max(grace_, wind_down_seconds));
  }

  /// A rank that is saving, or may yet come to, has until the grace time. Before a restart, none is waited for that
  /// cannot learn of the failure.
  void wind_down() {
    const bool needs_saving =
        any_is(RankEntry::State::lost_a_rank) && !any_entry([](const RankEntry& one) { return one.has_saved.load(); });
    for (Child& child : children_) {
      const RankEntry& entry = *child.entry;
      const bool is_deaf = child.stopped_since || entry.state == RankEntry::State::starting;
      const bool saves = !is_deaf && (entry.saving > 0 || (entry.could_save > 0 && needs_saving));
      if (saves) child.useful_at = time_;
      const double patience = supervision_.orders && is_deaf ? 0.05 : wind_down_seconds;
      if (time_ >= std::max(failed_at_.value_or(0), child.useful_at) + patience) kill(child);
    }
  }

  static void kill(Child& child) noexcept {
    if (!std::exchange(child.killed, true)) ::kill(child.pid, SIGKILL);
  }

  void note_exit(const Child& child, int wait_status) {
    const int rank = child.rank;
    const int signal = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0;
    const int status = signal != 0 ? 128 + signal : WEXITSTATUS(wait_status);
    stopped_ = stopped_ || status == exit_stopped;
    if (status == 0 || status == exit_stopped) return;
    note_failure();
    own_error_ = own_error_ || (signal == 0 && child.entry->state != RankEntry::State::lost_a_rank);
    if (status_ != 0 || status == exit_other_rank_failed || (child.killed && signal == SIGKILL)) return;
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
    if (children_.empty() || std::exchange(killed_, true)) return;
    if (std::any_of(children_.begin(), children_.end(), [](const Child& child) { return child.entry->saving > 0; })) {
      output_.say("a rank is killed before it has saved. To allow longer, raise ACCEL_GRACE.");
    }
    if (signal_ != 0 && !failed_at_) {
      status_ = 128 + signal_;
      report_ =
          cat("killed ", counted(children_.size(), "rank"), " that had not yet ended on ", describe(signal_),
              time_ < signalled_at_ + grace_ ? "." : cat(" after ", grace_, " s. To allow longer, raise ACCEL_GRACE."));
    }
    for (Child& child : children_) kill(child);
  }

  void signal_all(int signal) const noexcept {
    // Queued, so that a rank can tell this copy of a Ctrl-C from the terminal's own.
    for (const Child& child : children_) {
      if (::sigqueue(child.pid, signal, {}) != 0) ::kill(child.pid, signal);
    }
  }

  std::vector<std::string> arguments_;
  std::vector<RankStart> ranks_;
  double grace_;
  double timeout_;
  SignalQueue& signals_;
  Supervision supervision_;
  RankBoard board_;
  OutputForwarder output_;
  std::vector<pollfd> entries_;
  Stopwatch clock_;
  double time_ = 0;
  std::vector<Child> children_;
  std::optional<double> kill_at_;
  std::string report_;
  int signal_ = 0;  // The last that asked the job to end.
  double signalled_at_ = 0;
  int status_ = 0;
  std::optional<double> user_signal_at_;
  std::optional<double> failed_at_;
  bool own_error_ = false;  // A rank has chosen to exit with a failure.
  bool stopped_ = false;
  bool killed_ = false;
};

}  // namespace accel::detail
