/// @file
/// A rank's end of the control channel, the same for every backend. Its thread sends heartbeats to the hub and takes
/// in the job's first failure, which every wait checks. On the hot path it costs a few plain stores a call.
#pragma once

#include <accel/detail/base/clock.hpp>
#include <accel/detail/base/log.hpp>
#include <accel/detail/control/call.hpp>
#include <accel/detail/control/coordinator.hpp>
#include <accel/detail/control/liveness.hpp>
#include <accel/detail/rendezvous/rendezvous.hpp>
#include <accel/job/world.hpp>

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <limits>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace accel::detail {

/// Whether a failure is also printed, once on each host. `launch` wants that; a program that joins has exceptions.
enum class Reporting { quiet, print };

class Job {
 public:
  /// The deadline of one wait for other ranks. Call `poll` several times a second while waiting.
  class Wait {
   public:
    Wait(Job& job, const Call& call) : job_(job), call_(call), next_notice_(notice_interval(job.timeout_)) {}

    /// Throws if the wait cannot end well.
    void poll() {
      job_.check();
      if (call_.sequence > job_.last_common_call_) job_.abandon(call_);
      const double seconds = clock_.seconds();
      const bool gave_up = !call_.patient && seconds > job_.timeout_;
      if (!gave_up && seconds < next_notice_) return;
      next_notice_ *= 2;
      const auto tenths = static_cast<std::uint64_t>(seconds * 10);
      const Message waiting(MessageType::waiting, call_.sequence, call_.describe(), tenths, gave_up);
      if (!gave_up) return job_.send(waiting);
      job_.settle(waiting, {Failure::Kind::timeout,
                            cat(who(job_.world_), " gave up on ", call_.describe(), " after ", job_.timeout_,
                                " s, and rank 0 is not responding. If it is only slow, raise ACCEL_TIMEOUT.")});
      job_.check();
    }

   private:
    Job& job_;
    Call call_;
    Stopwatch clock_;
    double next_notice_;
  };

  /// Returns when every rank has joined.
  explicit Job(JoinRequest request, Reporting reporting = Reporting::quiet)
      : Job(meet_ranks(request), request.timeout, reporting) {}

  Job(Roster roster, double timeout, Reporting reporting)
      : hosts_(std::move(roster.hosts)), timeout_(timeout), reporting_(reporting) {
    world_ = {roster.rank, static_cast<int>(hosts_.size()), 0, 0};
    for (int rank = 0; rank < world_.size; ++rank) {
      world_.local_size += shares_host(rank) ? 1 : 0;
      world_.local_rank += shares_host(rank) && rank < world_.rank ? 1 : 0;
    }
    process_ = ProcessId::current(host(world_.rank).id);
    publish(Call{});
    unsent_.reserve(batch);
    connection_ = std::move(roster.connections[0]);
    if (world_.rank == 0) {
      std::array<int, 2> ends{};
      check_errno(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "opening the control channel");
      connection_ = Connection(Fd(ends[0]));
      roster.connections[0] = Connection(Fd(ends[1]));
      Coordinator hub(std::move(roster.connections), hosts_, timeout_, [this] { return newest_call().describe(); });
      hub_ = std::thread([hub = std::move(hub)]() mutable { hub.run(); });
    }
    listener_ = std::thread([this] { listen(); });
  }

  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  /// A rank that has not said `leave` counts as dead.
  ~Job() {
    closing_ = true;
    ::shutdown(connection_.fd(), SHUT_RDWR);
    listener_.join();
    if (hub_.joinable()) hub_.join();
  }

  [[nodiscard]] const World& world() const noexcept { return world_; }
  [[nodiscard]] double timeout() const noexcept { return timeout_; }
  [[nodiscard]] const Host& host(int rank) const { return hosts_[static_cast<std::size_t>(rank)]; }
  [[nodiscard]] bool shares_host(int rank) const { return host(rank).id == host(world_.rank).id; }

  /// Null until the job has failed.
  [[nodiscard]] const Failure* failure() const noexcept { return failed_ ? &failure_ : nullptr; }

  void check() const {
    if (failed_) [[unlikely]] {
      failure_.raise();
    }
  }

  /// Says that this rank ends on request with its work saved, so that `launch` returns `exit_stopped`.
  void mark_stopped() noexcept { stopped_ = true; }
  [[nodiscard]] bool stopped() const noexcept { return stopped_; }

  /// Numbers a call and makes it the one that heartbeats tell of. One thread at a time.
  void begin(Call& call) {
    check();
    call.sequence = ++calls_;
    publish(call);
  }

  /// Between two calls another thread may see parts of both, which only a message would show.
  [[nodiscard]] Call newest_call() const noexcept {
    Words words{};
    for (std::size_t i = 0; i < words.size(); ++i) words[i] = newest_[i].load(std::memory_order_relaxed);
    return __builtin_bit_cast(Call, words);
  }

  /// Has the hub compare `call` with the other ranks', with the next heartbeat.
  void submit(const Call& call) {
    const std::lock_guard lock(mutex_);
    unsent_.push_back(call);
    if (unsent_.size() == batch) send_news();
  }

  /// Compares at once, and returns when every rank has made the same call.
  void confirm(const Call& call) {
    std::unique_lock lock(mutex_);
    unsent_.push_back(call);
    send_news();
    await(lock, call, [&] { return agreed_ >= call.sequence; });
  }

  /// For a backend that has seen another rank make a different call. That rank says so too, and the hub then has the
  /// same error thrown at all.
  [[noreturn]] void dispute(const Call& call) {
    confirm(call);
    throw MismatchError(
        cat(who(world_), ": ranks are out of step in ", call.describe(), ", though all made that call."));
  }

  /// Gives every rank's text to all, by rank. For set-up: ids and addresses.
  std::vector<std::string> exchange(std::string_view mine, const char* purpose) {
    Call call{.purpose = purpose};
    begin(call);
    std::unique_lock lock(mutex_);
    connection_.send(Message(MessageType::offer, mine));
    await(lock, call, [this] { return !offers_.empty(); });
    return std::exchange(offers_, {});
  }

  /// Ends the job for all ranks, unless it has failed already. Afterwards `failure()` is the first cause.
  void fail(std::string_view what) {
    const Call call = newest_call();
    const Failure failure{.text = cat(who(world_), " on ", host(world_.rank).name, " failed: ", without_rank(what),
                                      call.sequence == 0 ? "" : cat(last_call_follows, call.describe(), '.'))};
    settle(failure.message(), failure);
  }

  /// Whether the job has failed with `what`, on this rank or another.
  [[nodiscard]] bool failed_with(std::string_view what) const {
    const std::string_view text = failed_ ? std::string_view(failure_.text) : "";
    return text.substr(0, text.rfind(last_call_follows)).ends_with(cat(" failed: ", without_rank(what)));
  }

  /// accel's own errors start with the rank, which a report need not say twice.
  [[nodiscard]] std::string_view without_rank(std::string_view what) const {
    const std::string prefix = who(world_) + ": ";
    return what.substr(what.starts_with(prefix) ? prefix.size() : 0);
  }

  /// Tells the others that this rank will make no more calls.
  void leave() {
    const std::lock_guard lock(mutex_);
    if (std::exchange(left_, true) || failed_) return;
    send_news();
    connection_.send(Message(MessageType::left));
  }

  /// Leaves. Rank 0, whose hub the others need, then waits for them for as long as they are alive.
  void finish() {
    leave();
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return world_.rank != 0 || finished_ || failed_; });
    check();
  }

 private:
  using Words = std::array<std::uint64_t, sizeof(Call) / sizeof(std::uint64_t)>;
  static constexpr std::size_t batch = 1024;
  static constexpr std::string_view last_call_follows = "\n  Its last collective was ";

  /// Reads a word at a time: a wider read of fields that were just written would stall.
  void publish(const Call& call) noexcept {
    for (std::size_t i = 0; i < newest_.size(); ++i) {
      std::uint64_t word = 0;
      std::memcpy(&word, reinterpret_cast<const std::byte*>(&call) + i * sizeof word, sizeof word);
      newest_[i].store(word, std::memory_order_relaxed);
    }
  }

  void send(const Message& message) {
    const std::lock_guard lock(mutex_);
    connection_.send(message);
  }

  void send_news() {
    for (const Call& call : unsent_) {
      connection_.queue(Message(MessageType::call, call.sequence, call.signature(), call.describe()));
    }
    unsent_.clear();
    const Call call = newest_call();
    connection_.send(Message(MessageType::beat, process_.space, process_.pid, call.sequence, call.describe()));
  }

  template <class Predicate>
  void await(std::unique_lock<std::mutex>& lock, const Call& call, const Predicate& arrived) {
    Wait wait(*this, call);
    for (;;) {
      changed_.wait_for(lock, std::chrono::milliseconds(heartbeat_ms), [&] { return failed_ || arrived(); });
      if (arrived()) return;
      lock.unlock();
      wait.poll();
      lock.lock();
    }
  }

  /// Asks the hub for the job's first failure, so that all ranks tell one story. `fallback` stands if it cannot say.
  void settle(const Message& message, const Failure& fallback) {
    std::unique_lock lock(mutex_);
    if (failed_) return;
    connection_.send(message);
    changed_.wait_for(lock, std::chrono::seconds(2), [this] { return failed_ || !connection_.open(); });
    record(fallback, stands_in_for_hub());
  }

  void abandon(const Call& call) {
    {  // If the ranks disagreed about an earlier call, that is the cause, and the hub must see it first.
      const std::lock_guard lock(mutex_);
      send_news();
    }
    const Failure failure{.text = cat("rank ", first_to_leave_.load(), " of ", world_.size, " finished early, after ",
                                      counted(last_common_call_.load(), "call"), ", and rank ", world_.rank,
                                      " needs it for ", call.describe(), ". All ranks must make the same calls.")};
    settle(failure.message(), failure);
    check();
  }

  [[nodiscard]] bool stands_in_for_hub() const { return main_left_ || world_.local_rank <= (shares_host(0) ? 1 : 0); }

  void record(const Failure& failure, bool prints) {
    if (failed_) return;
    if (prints && reporting_ == Reporting::print) notice(failure.text);
    failure_ = failure;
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
      const bool hub_ended = may_have_died(time - heard, timeout_) && hub_process_.has_ended(process_);
      try {
        while (auto message = connection_.receive()) {
          heard = time;
          handle(*message);
        }
      } catch (const JobError& error) {
        record({.text = std::string(error.message())}, true);
      }
      if (hub_ended) break;
      if (time >= next_beat) {
        next_beat = time + heartbeat_ms * 1e-3;
        send_news();
      }
      connection_.flush();
      if (time - heard > std::max(timeout_, 1.0)) lose_hub(Failure::Kind::timeout);
      changed_.notify_all();
    }
    lose_hub(Failure::Kind::job);
  }

  void lose_hub(Failure::Kind kind) {
    if (closing_ || failed_ || (main_left_ && kind == Failure::Kind::job)) return;
    const std::string fate = kind == Failure::Kind::job
                                 ? " died or exited in mid-job"
                                 : cat(" has not responded for ", timeout_, " s: it is frozen, or the network is cut");
    record({kind, cat("rank 0 of ", world_.size, " on ", host(0).name, fate, ". Rank ", world_.rank,
                      " had come as far as ", newest_call().describe(), '.')},
           stands_in_for_hub());
  }

  void handle(Message& message) {
    switch (message.type()) {
      case MessageType::offers:
        for (int rank = 0; rank < world_.size; ++rank) offers_.push_back(message.text());
        break;
      case MessageType::beat: hub_process_ = ProcessId::read(message); break;
      case MessageType::agreed: agreed_ = message.number(); break;
      case MessageType::failed: {
        const Failure failure = Failure::read(message);
        record(failure, message.number() != 0);
        break;
      }
      case MessageType::left: {
        const auto rank = static_cast<int>(message.number());
        const std::uint64_t calls = message.number();
        main_left_ = main_left_ || rank == 0;
        if (calls >= last_common_call_) break;
        first_to_leave_ = rank;
        last_common_call_ = calls;
        break;
      }
      case MessageType::finished: finished_ = true; break;
      default: break;
    }
  }

  World world_;
  std::vector<Host> hosts_;
  double timeout_;
  Reporting reporting_;
  ProcessId process_;

  std::uint64_t calls_ = 0;
  std::array<std::atomic<std::uint64_t>, std::tuple_size_v<Words>> newest_{};
  std::atomic<std::uint64_t> last_common_call_ = std::numeric_limits<std::uint64_t>::max();
  std::atomic<int> first_to_leave_ = 0;
  std::atomic<bool> stopped_ = false;
  std::atomic<bool> closing_ = false;
  std::atomic<bool> failed_ = false;
  Failure failure_;  // Written once, before failed_.

  std::mutex mutex_;  // Guards the rest.
  std::condition_variable changed_;
  Connection connection_;
  ProcessId hub_process_;
  std::vector<Call> unsent_;
  std::vector<std::string> offers_;
  std::uint64_t agreed_ = 0;
  bool left_ = false;
  bool main_left_ = false;
  bool finished_ = false;

  std::thread hub_;
  std::thread listener_;
};

}  // namespace accel::detail
