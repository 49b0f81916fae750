/// @file
/// A rank's membership of its job, whatever its backend and groups: its end of the control channel, the job's first
/// failure and the request to stop. A thread sends heartbeats to the coordinator and takes in that failure, which every
/// wait checks.
#pragma once

#include <accel/detail/base/clock.hpp>
#include <accel/detail/base/close_on_fork.hpp>
#include <accel/detail/base/log.hpp>
#include <accel/detail/control/call_registry.hpp>
#include <accel/detail/control/coordinator.hpp>
#include <accel/detail/control/liveness.hpp>
#include <accel/detail/control/rank_board.hpp>
#include <accel/detail/control/stop_request.hpp>
#include <accel/detail/rendezvous/rendezvous.hpp>
#include <accel/job/world.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace accel::detail {

/// Whether a failure is also printed, once on each host. `launch` wants that; a program that joins has exceptions.
enum class Reporting { quiet, print };

/// The place of `rank` among `size` ranks, where `host_of(r)` is the host of rank r.
World world_of(int rank, std::size_t size, const auto& host_of) {
  World world{rank, static_cast<int>(size), 0, 0};
  for (int other = 0; other < world.size; ++other) {
    if (host_of(other).id != host_of(rank).id) continue;
    ++world.local_size;
    world.local_rank += other < rank ? 1 : 0;
  }
  return world;
}

class Job {
 public:
  /// Returns when every rank has joined.
  explicit Job(JoinRequest request, Reporting reporting = Reporting::quiet,
               std::shared_ptr<StopRequest> stop_request = std::make_shared<StopRequest>(),
               std::shared_ptr<RankEntry> entry = std::make_shared<RankEntry>())
      : timeout_(request.timeout),
        reporting_(reporting),
        stop_request_(std::move(stop_request)),
        entry_(std::move(entry)) {
    Roster roster = meet_ranks(request);
    entry_->state = RankEntry::State::joined;
    hosts_ = std::move(roster.hosts);
    world_ = world_of(roster.rank, hosts_.size(), [this](int rank) -> const Host& { return host(rank); });
    // A forked child that kept one open would hide this rank's death.
    for (const Connection& connection : roster.connections) close_on_fork(connection.fd());
    connection_ = std::move(roster.connections[0]);
    try {
      if (world_.rank == 0) start_coordinator(std::move(roster.connections));
      send_status();
      listener_ = std::thread([this] { listen(); });
    } catch (const std::system_error& error) {
      hang_up();
      throw_errno("starting a thread for the control channel", error.code().value());
    }
  }

  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  /// A rank that has not said `leave` counts as dead.
  ~Job() {
    if (is_forked_copy()) {
      for (std::thread* thread : {&listener_, &coordinator_}) {
        if (thread->joinable()) thread->detach();
      }
      return;
    }
    if (world_.rank == 0 && !calls_.is_open(0)) release_coordinator(false);
    hang_up();
  }

  [[nodiscard]] const World& world() const noexcept { return world_; }
  [[nodiscard]] double timeout() const noexcept { return timeout_; }
  [[nodiscard]] const Host& host(int rank) const { return hosts_[static_cast<std::size_t>(rank)]; }
  [[nodiscard]] CallRegistry& calls() noexcept { return calls_; }
  [[nodiscard]] Call newest_call() const noexcept { return calls_.log().newest(); }

  [[nodiscard]] const std::shared_ptr<StopRequest>& stop_request() const noexcept { return stop_request_; }

  /// What accel's launcher sees of this rank, if it started it.
  [[nodiscard]] RankEntry& entry() const noexcept { return *entry_; }

  /// A forked child has none of the job's threads, and ends without a word to the other ranks.
  [[nodiscard]] bool is_forked_copy() const noexcept { return ::getpid() != pid_; }

  /// For reports of failures: the step that this rank is at, which is the number that it has finished.
  void note_step(std::uint64_t step) noexcept {
    step_.store(static_cast<std::int64_t>(step), std::memory_order_relaxed);
    entry_->note_steps(step);
  }

  /// Says that this rank ends on request with its work saved, so that `launch` returns `exit_stopped`.
  void mark_stopped() noexcept { stopped_ = true; }
  [[nodiscard]] bool stopped() const noexcept { return stopped_; }

  /// Null until the job has failed.
  [[nodiscard]] const Failure* failure() const noexcept { return failed_ ? &failure_ : nullptr; }

  /// Whether this is the one rank of its host that was chosen to tell of the failure.
  [[nodiscard]] bool tells_of_failure() const noexcept { return failed_ && tells_; }

  /// `flag` becomes 1 when the job fails, before any collective is aborted, until it is taken back.
  void add_failure_flag(int* flag) {
    const std::lock_guard lock(mutex_);
    flags_.push_back(flag);
  }
  void remove_failure_flag(int* flag) {
    const std::lock_guard lock(mutex_);
    std::erase(flags_, flag);
  }

  void check() const {
    if (failed_) [[unlikely]] {
      failure_.raise();
    }
  }

  /// Ends the job for all ranks, unless it has failed already. Afterwards `failure()` is the first cause.
  void fail(std::string_view what, Failure::Kind kind = Failure::Kind::job) {
    const Failure failure{
        kind, cat(who(world_), " on ", host(world_.rank).name, " failed: ", without_rank(what), whereabouts())};
    report(failure.message(), failure);
  }

  void fail(const std::exception& error) {
    fail(message_of(error),
         dynamic_cast<const DeviceError*>(&error) != nullptr ? Failure::Kind::lost : Failure::Kind::job);
  }

  /// The same for a broken connection. That is mostly the effect of a rank's death, which the control channel is given
  /// `grace` seconds to name.
  void lose_connection(std::string_view what, double grace) {
    for (Stopwatch clock; clock.seconds() < grace && !failed_;) sleep_for(5e-3);
    fail(what, Failure::Kind::lost);
  }

  /// Sends `message`, and waits for the job's first failure, so that all ranks give one cause. `fallback` stands if the
  /// coordinator does not answer.
  void report(const Message& message, const Failure& fallback) {
    std::unique_lock lock(mutex_);
    if (failed_) return;
    send_status();
    connection_.send(message);
    await_failure(lock);
    record(fallback, prints_without_coordinator());
  }

  /// Whether the job has failed with `what`, on this rank or another.
  [[nodiscard]] bool failed_with(std::string_view what) const {
    const std::string_view text = failed_ ? std::string_view(failure_.text) : "";
    return text.substr(0, text.rfind(whereabouts_follow)).ends_with(cat(" failed: ", without_rank(what)));
  }

  /// accel's own errors start with the rank, which a report need not say twice.
  [[nodiscard]] std::string_view without_rank(std::string_view what) const {
    const std::string prefix = who(world_) + ": ";
    return what.substr(what.starts_with(prefix) ? prefix.size() : 0);
  }

  /// Fails the job if this rank has made a call for which another rank has left too early.
  void check_departures() {
    const auto departure = calls_.missed_rank();
    if (!departure) return;
    const auto& [sequence, calls, hash] = departure->position;
    // The cause may be on its way: the two disagreed about an earlier call, or an exception took that rank out of a
    // sub-group's scope.
    const std::uint64_t mine = calls_.hash_after(departure->position);
    if ((mine != unknown_hash && mine != hash) || sequence.group != 0) {
      std::unique_lock lock(mutex_);
      send_status();
      await_failure(lock);
    }
    const Call needed = calls_.log().find(sequence, calls + 1).value_or(newest_call());
    const Failure failure{.text = cat("rank ", departure->rank, " of ", world_.size,
                                      sequence.group == 0 ? " finished early, after " : " left its group early, after ",
                                      counted(calls, sequence.is_pair() ? "message" : "call"), ", and rank ",
                                      world_.rank, " needs it for ", calls_.describe(needed), at_step(step()),
                                      ". All ranks must make the same calls.")};
    report(failure.message(), failure);
    check();
  }

  /// Sends `message` after all that the coordinator has yet to hear of this rank's calls.
  void send(const Message& message) {
    const std::lock_guard lock(mutex_);
    send_status();
    connection_.send(message);
  }

  /// The coordinator's answer of this type, if it comes within a heartbeat's time. `sequence` selects among texts.
  [[nodiscard]] std::optional<Message> take_answer(MessageType type, const SequenceId& sequence = {}) {
    std::unique_lock lock(mutex_);
    const auto arrived = [&] {
      return std::find_if(answers_.begin(), answers_.end(),
                          [&](const Answer& one) { return one.message.type() == type && one.sequence == sequence; });
    };
    changed_.wait_for(lock, std::chrono::milliseconds(heartbeat_ms),
                      [&] { return failed_ || !connection_.open() || arrived() != answers_.end(); });
    const auto answer = arrived();
    if (answer == answers_.end()) return std::nullopt;
    std::swap(*answer, answers_.back());
    std::optional message(std::move(answers_.back().message));
    answers_.pop_back();
    return message;
  }

  /// False once rank 0 has gone.
  [[nodiscard]] bool has_coordinator() {
    const std::lock_guard lock(mutex_);
    return connection_.open();
  }

  /// Tells the others that this rank will make no more calls in a group. Group 0 is the job.
  void leave(std::uint64_t group = 0) {
    if (is_forked_copy()) return;
    constexpr std::size_t last_calls = 64;  // They let a mismatch be named after this process has gone.
    const std::lock_guard lock(mutex_);
    if (!failed_ && calls_.is_open(group)) {
      send_status();
      connection_.send(calls_.history(MessageType::close, group, last_calls));
    }
    calls_.close(group);
  }

  /// Leaves. Rank 0, whose coordinator the others need, then waits for them for as long as they are alive.
  void finish() {
    if (is_forked_copy()) return;
    leave();
    if (world_.rank == 0) release_coordinator(true);
    check();
  }

 private:
  struct Answer {
    SequenceId sequence;
    Message message;
  };

  static constexpr std::string_view whereabouts_follow = "\n  It was process ";

  /// Bounds a heartbeat, however many peers a rank sends to.
  static constexpr std::size_t sequences_per_heartbeat = 16;

  [[nodiscard]] std::int64_t step() const noexcept { return step_.load(std::memory_order_relaxed); }

  /// A line on how far this rank had come, unless it was only starting. accel's own set-up says nothing about an error
  /// of the program's, and neither does a call that involved no other rank.
  [[nodiscard]] std::string whereabouts() const {
    const Call call = newest_call();
    const bool trains = step() != no_step;
    const bool names_call = world_.size > 1 && call.number != 0 && (trains || call.purpose == nullptr);
    if (!trains && !names_call) return {};
    return cat(whereabouts_follow, pid_, at_step(step()),
               names_call ? cat(", in or after ", calls_.describe(call)) : "", '.');
  }

  void start_coordinator(std::vector<Connection> connections) {
    std::array<int, 2> ends{};
    check_errno(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "opening the control channel");
    for (const int end : ends) close_on_fork(end);
    connection_ = Connection(Fd(ends[0]));
    connections[0] = Connection(Fd(ends[1]));
    auto coordinator = std::make_unique<Coordinator>(
        std::move(connections), hosts_, timeout_, [this] { return calls_.describe(newest_call()); },
        [this] { return step(); });
    coordinator_ = std::thread([coordinator = std::move(coordinator)] { coordinator->run(); });
  }

  void release_coordinator(bool waits_for_all) {
    std::unique_lock lock(mutex_);
    if (released_) return;
    connection_.send(Message(MessageType::finish, waits_for_all));
    changed_.wait(lock, [&] { return failed_ || released_; });
  }

  void hang_up() noexcept {
    {
      const std::lock_guard lock(mutex_);
      closing_ = true;
    }
    changed_.notify_all();
    ::shutdown(connection_.fd(), SHUT_RDWR);
    if (listener_.joinable()) listener_.join();
    if (coordinator_.joinable()) coordinator_.join();
  }

  void send_status(std::size_t most_sequences = SIZE_MAX) {
    if (const Message progress = calls_.progress(most_sequences); !progress.at_end()) connection_.queue(progress);
    connection_.send(Heartbeat{static_cast<std::uint64_t>(pid_), step(), calls_.describe(newest_call())}.message());
  }

  void await_failure(std::unique_lock<std::mutex>& lock) {
    changed_.wait_for(lock, std::chrono::seconds(2), [this] { return failed_ || !connection_.open(); });
  }

  [[nodiscard]] bool prints_without_coordinator() const {
    return main_left_ || world_.local_rank <= (host(0).id == host(world_.rank).id ? 1 : 0);
  }

  void record(const Failure& failure, bool prints) {
    if (failed_) return;
    if (prints && reporting_ == Reporting::print) notice(failure.text);
    for (int* flag : flags_) __atomic_store_n(flag, 1, __ATOMIC_SEQ_CST);
    entry_->state = failure.lost_a_rank() ? RankEntry::State::lost_a_rank : RankEntry::State::failed;
    failure_ = failure;
    tells_ = prints;
    failed_ = true;
    changed_.notify_all();
  }

  void listen() noexcept {
    Stopwatch clock;
    double heard = 0;
    double next_beat = 0;
    std::unique_lock lock(mutex_);
    while (connection_.open()) {
      pollfd entry = connection_.interest();
      lock.unlock();
      (void)::poll(&entry, 1, heartbeat_ms);
      lock.lock();
      const double time = clock.seconds();
      try {
        while (auto message = connection_.receive()) {
          heard = time;
          handle(*message);
        }
      } catch (const JobError& error) {
        record({.text = std::string(error.message())}, true);
      }
      if (time >= next_beat) {
        next_beat = time + heartbeat_ms * 1e-3;
        send_status(sequences_per_heartbeat);
        stop_request_->tick(world_.local_rank == 0);
      }
      connection_.flush();
      if (time - heard > std::max(timeout_, 1.0)) lose_coordinator(Failure::Kind::timeout);
      changed_.notify_all();
    }
    lose_coordinator(Failure::Kind::lost);
    // A rank that joined may outlive rank 0.
    while (!changed_.wait_for(lock, std::chrono::milliseconds(heartbeat_ms), [this] { return closing_; })) {
      stop_request_->tick(world_.local_rank == 0);
    }
  }

  void lose_coordinator(Failure::Kind kind) {
    if (closing_ || failed_ || (main_left_ && kind == Failure::Kind::lost)) return;
    const std::string fate = kind == Failure::Kind::lost
                                 ? " died or exited in mid-job"
                                 : cat(" has not responded for ", timeout_, " s: it is frozen, or the network is cut");
    let_step_settle(step());
    record({kind, cat("rank 0 of ", world_.size, " on ", host(0).name, fate, at_about_step(main_.step, step()),
                      main_.pid == 0 ? ". Rank " : cat(". It was process ", main_.pid, ", and rank "), world_.rank,
                      " had come as far as ", calls_.describe(newest_call()), '.')},
           prints_without_coordinator());
  }

  void handle(Message& message) {
    const MessageType type = message.type();
    if (type == MessageType::heartbeat) {
      main_ = Heartbeat::read(message);
    } else if (type == MessageType::failed) {
      const Failure failure = Failure::read(message);
      record(failure, message.number() != 0);
    } else if (type == MessageType::finish) {
      released_ = true;
    } else if (type == MessageType::departed) {
      const Departure departure{Position::read(message), static_cast<int>(message.number())};
      main_left_ = main_left_ || (departure.rank == 0 && departure.position.sequence == SequenceId{});
      calls_.note(departure);
    } else if (type == MessageType::probe || type == MessageType::history) {
      if (const auto answer = calls_.answer(message)) connection_.queue(*answer);
    } else {
      const SequenceId sequence = type == MessageType::text ? read_sequence(message) : SequenceId{};
      answers_.push_back({sequence, std::move(message)});
    }
  }

  World world_;
  std::vector<Host> hosts_;
  double timeout_;
  Reporting reporting_;
  pid_t pid_ = ::getpid();
  CallRegistry calls_;
  std::shared_ptr<StopRequest> stop_request_;
  std::shared_ptr<RankEntry> entry_;
  std::atomic<std::int64_t> step_ = no_step;
  std::atomic<bool> stopped_ = false;
  std::atomic<bool> failed_ = false;
  Failure failure_;  // These two are written once, before failed_.
  bool tells_ = false;

  std::mutex mutex_;  // Guards the rest.
  std::condition_variable changed_;
  Connection connection_;
  Heartbeat main_;
  std::vector<Answer> answers_;
  std::vector<int*> flags_;
  bool released_ = false;  // The coordinator no longer needs rank 0.
  bool main_left_ = false;
  bool closing_ = false;

  std::thread coordinator_;
  std::thread listener_;
};

}  // namespace accel::detail
