/// @file
/// The rendezvous as any rank but 0 sees it. It retries until the deadline, because rank 0 may start later.
#pragma once

#include <accel/detail/base/log.hpp>
#include <accel/detail/net/failure.hpp>
#include <accel/detail/rendezvous/handshake_listener.hpp>
#include <accel/detail/rendezvous/roster.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace accel::detail {

class RendezvousClient {
 public:
  explicit RendezvousClient(JoinRequest& request) : request_(request) {}

  Roster run() && {
    bool was_there = false;
    for (double pause = 0.0005;; pause = std::min(pause * 1.3, 0.2)) {
      if (Fd socket = dial()) {
        if (auto roster = handshake(std::move(socket))) return std::move(*roster);
        was_there = !request_.address_may_be_stale;
      } else if (was_there && !short_since_ && now() < deadline_) {
        throw JobError(about_main("died during start-up."));
      }
      if (now() >= deadline_) give_up();
      if (reminder_.due()) notice(about_main(resolves() ? "has not answered yet." : "has no address yet."));
      sleep_for(pause);
    }
  }

 private:
  /// A limit is an error once it has lasted a second. Ranks that are threads share rank 0's descriptors, and that
  /// lets rank 0 meet the limit too and end the job for all, where it would otherwise wait for this one.
  Fd dial() {
    if (!locate()) return {};
    try {
      if (!host_) host_ = request_.own_host();
      Fd socket = try_connect(request_.address, std::clamp(deadline_ - now(), 0.1, 3.0));
      short_since_.reset();
      return socket;
    } catch (const SystemError& error) {
      if (!short_since_) short_since_ = now();
      if (now() < std::min(*short_since_ + 1, deadline_)) return {};
      throw SystemError(cat(request_.noun, ' ', request_.rank, " of ", request_.size, ": ", error.message()));
    }
  }

  /// Brings the request's address up to date, and says whether there is one.
  bool locate() {
    if (!request_.locate) return true;
    auto address = request_.locate();
    if (address) request_.address = std::move(*address);
    return located_ = address.has_value();
  }

  [[nodiscard]] bool resolves() const { return located_ && !resolve(request_.address).empty(); }

  /// Nothing if the other side hangs up or is not rank 0.
  std::optional<Roster> handshake(Fd socket) {
    const std::string dialled = request_.address.text();
    Connection connection(std::move(socket));
    // Rank 0 knows who is missing, so it is told when this rank gives up, and is given a moment to answer.
    const auto patience_ms = static_cast<std::uint64_t>(std::max(deadline_ - now(), 0.0) * 1000);
    connection.send(Hello{request_.job_key(), static_cast<std::uint64_t>(request_.rank),
                          static_cast<std::uint64_t>(request_.size), host_->name, host_->id, patience_ms}
                        .message());
    while (connection.open() && now() < deadline_ + 2) {
      const bool active = await(connection.fd(), connection.interest().events, 0.2);
      connection.flush();
      if (auto answer = connection.receive()) return read(*answer, connection);
      if (active || !request_.address_may_be_stale || now() >= deadline_) continue;
      if (locate() && request_.address.text() != dialled) break;
    }
    return std::nullopt;
  }

  std::optional<Roster> read(Message& answer, Connection& connection) const {
    if (answer.type() == MessageType::failed) Failure::read(answer).raise();
    if (answer.type() == MessageType::refused && !request_.address_may_be_stale) {
      throw JobError(cat(request_.address.text(), " belongs to another job. Choose another port with MASTER_PORT.",
                         request_.noun == "host" ? " If that host has ACCEL_RESTARTS, all need it." : ""));
    }
    if (answer.type() != MessageType::welcome) return std::nullopt;
    Host own = *host_;
    const std::string main_address = answer.text();
    if (own.address.empty()) {
      own.address = leaves_this_machine(connection.socket()) ? bound_address(connection.socket()).host : main_address;
    }
    Roster roster{request_.rank, {}, {}};
    for (int rank = 0; rank < request_.size; ++rank) roster.hosts.push_back({answer.text(), answer.text()});
    roster.hosts[static_cast<std::size_t>(request_.rank)] = own;
    roster.connections.push_back(std::move(connection));
    return roster;
  }

  [[nodiscard]] std::string about_main(std::string_view what) const {
    return cat(request_.noun, ' ', request_.rank, " of ", request_.size, ": ", request_.noun, " 0 ",
               located_ ? cat("at ", request_.address.text(), ' ') : "", what);
  }

  [[noreturn]] void give_up() const {
    throw TimeoutError(about_main(cat("did not answer within ", request_.timeout, " s",
                                      located_ && !resolves() ? ", and its name does not resolve" : "",
                                      ". Check that it was started, with this address, or raise ACCEL_TIMEOUT.")));
  }

  JoinRequest& request_;
  double deadline_ = now() + request_.timeout;
  Reminder reminder_;
  std::optional<Host> host_;
  std::optional<double> short_since_;  ///< When the present lack of descriptors or ports began.
  bool located_ = true;
};

}  // namespace accel::detail
