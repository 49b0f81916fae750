/// @file
/// Keeps the launchers of a job's hosts in touch, also between attempts. Each tells the leader how it stands, a few
/// times a second, and is answered with the ruling. The leader is the lowest host that answers, so the job outlives
/// any one. Host 0 listens at the job's address, and the others where the plans say.
#pragma once

#include <accel/detail/launch/restart_messages.hpp>
#include <accel/detail/rendezvous/addressing.hpp>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace accel::detail {

class LauncherGroup {
 public:
  /// All hosts must give the same `terms`.
  LauncherGroup(const LaunchInfo& info, const RestartSettings& settings, const std::string& terms, int ranks)
      : settings_(settings),
        me_(static_cast<std::size_t>(info.host)),
        hosts_(static_cast<std::size_t>(info.hosts)),
        key_(mix(hash(info.job_id), hash("launcher"))),
        terms_(cat(counted(info.hosts, "host"), ", ", terms, ", ", settings.text())),
        mine_{.ranks = ranks},
        peers_(hosts_) {
    require(info.hosts <= RestartSettings::max_hosts, "ACCEL_RESTARTS works on up to ", RestartSettings::max_hosts,
            " hosts, and the job has ", info.hosts, '.');
    if (hosts_ == 1) return;
    listen(info.rendezvous);
    for (const auto work : {&LauncherGroup::serve, &LauncherGroup::report_to_leader, &LauncherGroup::look_around}) {
      threads_.emplace_back([this, work](const std::stop_token& stop) { repeat(work, stop); });
    }
  }

  /// A leader stays until those that it has heard know of the end.
  ~LauncherGroup() {
    for (const double end = now() + silence; now() < end && owes_the_end();) sleep_for(0.005);
    for (std::jthread& thread : threads_) thread.request_stop();
  }

  LauncherGroup(const LauncherGroup&) = delete;
  LauncherGroup& operator=(const LauncherGroup&) = delete;

  /// Says how this host stands, and returns the newest ruling. It has a plan only if that is newer than `attempt`.
  Ruling update(const HostReport& report) {
    const std::lock_guard lock(mutex_);
    const bool is_news = report.phase != mine_.phase || report.attempt.number != mine_.attempt.number;
    const HostReport before = std::exchange(mine_, report);
    mine_.launcher = before.launcher;
    mine_.ranks_meet = before.ranks_meet;
    if (report.attempt.number != before.attempt.number && ruling_.order != Ruling::Order::end) ruling_ = {};
    if (is_news) next_report_ = 0;
    if (leader_ == me_ && ruling_.order != Ruling::Order::end) decide();
    return ruling_for(mine_);
  }

 private:
  static constexpr double answer_seconds = 1;
  static constexpr double silence = 3;  // A host that has not reported for so many seconds is away.

  struct Peer {
    Address address = {};
    std::optional<HostReport> report = {};
    double heard = 0;
    bool gone = false;
    bool knows_of_end = false;
  };

  void listen(const Rendezvous& rendezvous) {
    std::vector<Fd> listeners;
    peers_[0].address = mine_.launcher = rendezvous.address;
    if (me_ == 0) {
      for (const std::string& host : listening_hosts(rendezvous))
        listeners.push_back(listen_on({host, rendezvous.address.port}));
    } else {
      listeners.push_back(listen_on({own_host(rendezvous), 0}));
      mine_.launcher = bound_address(listeners[0]);
    }
    listener_.emplace(std::move(listeners), key_);
    reserved_ = listen_on({std::string(this_host), 0}, false);
    mine_.ranks_meet = {mine_.launcher.host, bound_address(reserved_).port};
  }

  void repeat(void (LauncherGroup::*work)(), const std::stop_token& stop) noexcept {
    sigset_t all;
    sigfillset(&all);
    ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
    while (!stop.stop_requested()) {
      try {
        (this->*work)();
      } catch (const Error&) {  // A bad message or a lack of descriptors counts as no answer.
        sleep_for(0.01);
      }
    }
  }

  [[nodiscard]] bool is_present(const Peer& peer) const { return peer.report && time_ < peer.heard + silence; }

  [[nodiscard]] bool owes_the_end() {
    const std::lock_guard lock(mutex_);
    return leader_ == me_ && ruling_.order == Ruling::Order::end &&
           std::any_of(peers_.begin(), peers_.end(),
                       [&](const Peer& one) { return is_present(one) && !one.knows_of_end; });
  }

  [[nodiscard]] Ruling ruling_for(const HostReport& report) const {
    Ruling ruling = ruling_;
    if (plan_.attempt.number > report.attempt.number && ruling.order != Ruling::Order::end) ruling.plan = plan_;
    return ruling;
  }

  void adopt(Ruling ruling) {
    if (ruling.plan && ruling.plan->ranks.size() == hosts_ && ruling.plan->launchers.size() == hosts_) {
      plan_ = std::move(*ruling.plan);
      for (std::size_t host = 1; host < hosts_; ++host) {
        if (!plan_.launchers[host].is_local()) peers_[host].address = plan_.launchers[host];
      }
    }
    ruling.plan.reset();
    ruling_ = std::move(ruling);
  }

  void decide() {
    time_ = clock_.seconds();
    Situation situation{.heard = {}, .planned = plan_.attempt, .has_heard_all = time_ > leading_since_ + silence};
    situation.is_settled = time_ > newest_arrival_ + answer_seconds;
    for (const Peer& peer : peers_) {
      situation.heard.push_back(is_present(peer) ? peer.report : std::nullopt);
      situation.gone.push_back(peer.gone);
    }
    situation.heard[me_] = mine_;
    const RestartRules rules(settings_, situation);
    if (rules.is_busy()) busy_until_ = time_;
    situation.quiet_for = time_ - busy_until_;
    Ruling ruling = rules.rule();
    if (ruling.plan) {
      ruling.plan->attempt.token = random_token();
      if (hosts_ == 1) ruling.plan->ranks_meet = local_address(ruling.plan->attempt.token);
    }
    adopt(std::move(ruling));
  }

  /// The leader's side.
  void serve() {
    std::vector<pollfd> entries;
    listener_->add_interest(entries);  // NOLINT(bugprone-unchecked-optional-access)
    (void)::poll(entries.data(), entries.size(), 20);
    for (auto& [connection, hello] : listener_->arrivals()) {  // NOLINT(bugprone-unchecked-optional-access)
      if (const auto ruling = answer(hello)) connection.send(RestartCodec::encode(*ruling));
      while (connection.interest().events != POLLIN && await(connection.fd(), POLLOUT, answer_seconds))
        connection.flush();
    }
  }

  std::optional<Ruling> answer(const Hello& hello) {
    const std::lock_guard lock(mutex_);
    if (leader_ != me_ || hello.host_id.empty()) return std::nullopt;
    if (hello.host_name != terms_ || hello.rank >= hosts_ || hello.rank == me_) {
      const std::string why =
          hello.rank == me_ ? cat("two launchers say that they are host ", me_, '.')
                            : cat("the hosts disagree. Host ", me_, " has ", terms_, ", but host ", hello.rank, " has ",
                                  hello.host_name, ". Give all the same, and check that each sees its GPUs.");
      // Of two that disagree, the one that has yet to run gives way.
      if (plan_.attempt.number == 0 && hello.size == hosts_) ruling_ = {Ruling::Order::end, 1, why};
      return Ruling{Ruling::Order::refuse, 1, why};
    }
    Peer& peer = peers_[hello.rank];
    const auto report = RestartCodec::decode<HostReport>(Message::parse(hello.host_id));
    time_ = clock_.seconds();
    // A second launcher for a host gets its place only when the first has fallen silent.
    if (is_present(peer) && peer.address.text() != report.launcher.text() && plan_.attempt.number > 0)
      return std::nullopt;
    if (!is_present(peer)) newest_arrival_ = time_;
    peer = {report.launcher, report, time_};
    if (ruling_.order != Ruling::Order::end) decide();
    peer.knows_of_end = ruling_.order == Ruling::Order::end;
    return ruling_for(report);
  }

  /// Says whether `host` has answered as the leader.
  bool ask(std::size_t host) {
    std::unique_lock lock(mutex_);
    const Address address = peers_[host].address;
    const int number = mine_.attempt.number;
    const Hello hello{key_, me_, hosts_, terms_, RestartCodec::encode(mine_).bytes()};
    lock.unlock();
    Connection connection(address.is_local() ? Fd() : try_connect(address, answer_seconds));
    connection.send(hello.message());
    std::optional<Message> reply;
    for (const double end = now() + answer_seconds; !(reply = connection.receive()); connection.flush()) {
      if (!connection.open() || !await(connection.fd(), connection.interest().events, end - now())) return false;
    }
    lock.lock();
    if (ruling_.order == Ruling::Order::end) return true;
    if (reply->type() == MessageType::refused && number == 0) {
      adopt({Ruling::Order::end, 1,
             cat(address.text(), " belongs to another job, or to a host without ACCEL_RESTARTS. ",
                 "Choose another port with MASTER_PORT, or set it on all hosts.")});
    }
    if (reply->type() != MessageType::text) return false;
    Ruling ruling = RestartCodec::decode<Ruling>(std::move(*reply));
    if (ruling.order == Ruling::Order::refuse) {
      if (number > 0) return false;
      ruling.order = Ruling::Order::end;
    }
    // An order for an attempt that is over must not hit the next.
    if (number == mine_.attempt.number || ruling.order == Ruling::Order::end) adopt(std::move(ruling));
    return true;
  }

  void report_to_leader() {
    sleep_for(0.005);
    const std::size_t leader = leader_;
    if (leader == me_ || now() < next_report_) return;
    {
      const std::lock_guard lock(mutex_);
      next_report_ =
          now() + std::clamp(0.002 * static_cast<double>(hosts_), mine_.phase == Phase::running ? 0.25 : 0.02, 1.0);
    }
    if (ask(leader)) return;
    const std::lock_guard lock(mutex_);
    if (leader_ != leader) return;
    next_report_ = 0;
    if (++leader_ == me_) leading_since_ = busy_until_ = clock_.seconds();
  }

  /// Finds a lower host that leads and, for a leader, the silent hosts that refuse connections.
  void look_around() {
    sleep_for(0.05);
    for (std::size_t host = 0; host < leader_; ++host) {
      if (ask(host)) leader_ = host;
    }
    for (std::size_t host = 0; host < hosts_ && leader_ == me_; ++host) {
      std::unique_lock lock(mutex_);
      const Address address = peers_[host].address;
      if (host == me_ || address.is_local() || mine_.is_busy() || is_present(peers_[host])) continue;
      lock.unlock();
      int error = 0;
      (void)try_connect(address, answer_seconds / 2, &error);
      lock.lock();
      peers_[host].gone = error == ECONNREFUSED;
    }
  }

  RestartSettings settings_;
  std::size_t me_;
  std::size_t hosts_;
  std::uint64_t key_;
  std::string terms_;
  std::optional<HandshakeListener> listener_;
  Fd reserved_;  // Keeps a port free for rank 0.
  std::atomic<std::size_t> leader_ = 0;
  std::atomic<double> next_report_ = 0;

  std::mutex mutex_;  // Guards the rest.
  HostReport mine_;
  std::vector<Peer> peers_;
  Plan plan_;
  Ruling ruling_;
  Stopwatch clock_;
  double time_ = 0;
  double leading_since_ = 0;
  double busy_until_ = 0;
  double newest_arrival_ = -answer_seconds;

  std::vector<std::jthread> threads_;
};

}  // namespace accel::detail
