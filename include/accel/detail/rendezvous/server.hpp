/// @file
/// The rendezvous as rank 0 sees it. It listens only until all ranks have come.
#pragma once

#include <accel/detail/base/log.hpp>
#include <accel/detail/net/failure.hpp>
#include <accel/detail/rendezvous/handshake_listener.hpp>
#include <accel/detail/rendezvous/roster.hpp>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace accel::detail {

class RendezvousServer {
 public:
  explicit RendezvousServer(JoinRequest& request)
      : request_(request),
        roster_{0, std::vector(static_cast<std::size_t>(request.size), request.own_host()), {}},
        handshakes_(open_listeners(request), request.job_key()) {
    roster_.connections.resize(roster_.hosts.size());
  }

  Roster run() && {
    Reminder reminder;
    for (int present = 1; present < request_.size;) {
      if (now() >= deadline_ && request_.may_lack_members) break;
      if (now() >= deadline_) give_up();
      if (reminder.due()) notice("waiting for ", missing(), " to join at ", request_.address.text());
      await_activity();
      for (HandshakeListener::Arrival& arrival : arrivals()) present += accept(arrival) ? 1 : 0;
      if (!request_.may_lack_members) watch_members();
    }
    handshakes_.close();
    for (std::size_t rank = 1; rank < roster_.hosts.size(); ++rank) {
      if (!roster_.connections[rank].open()) roster_.hosts[rank] = {};
    }
    const std::string reached = reached_at();
    if (roster_.hosts[0].address.empty()) roster_.hosts[0].address = reached;
    Message welcome(MessageType::welcome, reached);
    for (const Host& host : roster_.hosts) {
      welcome.add(host.name);
      welcome.add(host.id);
    }
    for (Connection& connection : roster_.connections) connection.send(welcome);
    return std::move(roster_);
  }

 private:
  /// How long a rank 0 that has met a limit goes on telling those who come.
  static constexpr double farewell_seconds = 2;

  static std::vector<Fd> open_listeners(JoinRequest& request) {
    std::vector<Fd> listeners;
    if (request.size == 1) return listeners;
    for (const std::string& host : request.listening_hosts)
      listeners.push_back(listen_on({host, request.address.port}));
    if (listeners.empty())
      listeners.push_back(request.listener ? std::move(request.listener) : listen_on(request.address));
    return listeners;
  }

  /// This machine's address as the other machines dialled it, which its own name need not tell.
  [[nodiscard]] std::string reached_at() const {
    std::string found;
    for (const Connection& connection : roster_.connections) {
      if (!connection.open()) continue;
      if (leaves_this_machine(connection.socket())) return bound_address(connection.socket()).host;
      if (found.empty()) found = bound_address(connection.socket()).host;
    }
    return found.empty() ? "127.0.0.1" : found;
  }

  std::vector<HandshakeListener::Arrival> arrivals() {
    try {
      return handshakes_.arrivals();
    } catch (const SystemError& error) {
      const std::string text = cat(request_.noun, " 0 needs a connection to each of the job's ",
                                   counted(request_.size, request_.noun), ", but ", error.message());
      tell_everyone({.text = text});
      throw SystemError(text);
    }
  }

  /// Hangs up on those who have joined, which makes room to tell those who have not.
  void tell_everyone(const Failure& failure) {
    int told = 1;
    const auto tell = [&](Connection connection) {
      told += connection.open() ? 1 : 0;
      connection.send(failure.message());
    };
    for (Connection& connection : roster_.connections) tell(std::exchange(connection, {}));
    for (const double end = now() + farewell_seconds; told < request_.size && now() < end; sleep_for(0.005)) {
      try {
        for (HandshakeListener::Arrival& arrival : handshakes_.arrivals()) tell(std::move(arrival.connection));
      } catch (const SystemError&) {  // NOLINT(bugprone-empty-catch): ranks that are threads may yet free some room.
      }
    }
  }

  void await_activity() const {
    std::vector<pollfd> entries;
    handshakes_.add_interest(entries);
    for (const Connection& connection : roster_.connections) {
      if (connection.open()) entries.push_back(connection.interest());  // poll takes no more than `ulimit -n`.
    }
    (void)::poll(entries.data(), entries.size(), 100);
  }

  bool accept(HandshakeListener::Arrival& arrival) {
    auto& [connection, hello] = arrival;
    const bool same_size = hello.size == roster_.connections.size();
    if (!same_size || hello.rank == 0 || hello.rank >= hello.size || roster_.connections[hello.rank].open()) {
      const Failure clash{Failure::Kind::mismatch,
                          cat("a process on ", quote(hello.host_name), " joined as ", request_.noun, ' ', hello.rank,
                              " of ", hello.size, ", but the job has ", counted(request_.size, request_.noun),
                              same_size ? " and that one is taken" : "", ". Give every process its own ", request_.noun,
                              " number and the same total, and every job its own port or ACCEL_JOB_ID.")};
      connection.send(clash.message());
      // With neither an id nor a size in common, nothing says that it is of this job.
      if (same_size || !request_.job_id.empty()) fail(clash);
      if (!std::exchange(warned_, true)) warn(clash.text);
      return false;
    }
    deadline_ = std::min(deadline_, now() + static_cast<double>(hello.patience_ms) / 1000);
    connection.set_limit(Connection::member_limit);
    roster_.connections[hello.rank] = std::move(connection);
    roster_.hosts[hello.rank] = {std::move(hello.host_name), std::move(hello.host_id)};
    return true;
  }

  void watch_members() {
    for (std::size_t rank = 1; rank < roster_.connections.size(); ++rank) {
      Connection& connection = roster_.connections[rank];
      if (!connection.open()) continue;
      (void)connection.receive();
      if (connection.open()) continue;
      fail({.text = cat(request_.noun, ' ', rank, " on ", roster_.hosts[rank].name, " died during start-up.")});
    }
  }

  /// "ranks 4-7 of 8".
  [[nodiscard]] std::string missing() const {
    std::vector<int> ranks;
    for (int rank = 1; rank < request_.size; ++rank) {
      if (!roster_.connections[static_cast<std::size_t>(rank)].open()) ranks.push_back(rank);
    }
    return cat(numbered(request_.noun, ranks), " of ", request_.size);
  }

  [[noreturn]] void give_up() {
    fail({Failure::Kind::timeout,
          cat(missing(), " did not join at ", request_.address.text(), " within ", request_.timeout,
              " s. Check that all ", request_.noun, "s were started, with this address, or raise ACCEL_TIMEOUT.")});
  }

  [[noreturn]] void fail(const Failure& failure) {
    for (Connection& connection : roster_.connections) connection.send(failure.message());
    failure.raise();
  }

  const JoinRequest& request_;
  double deadline_ = now() + request_.timeout;
  Roster roster_;
  HandshakeListener handshakes_;
  bool warned_ = false;
};

}  // namespace accel::detail
