/// @file
/// Requests and answers over a socket to a launcher's own service, under one deadline and a size limit.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/base/clock.hpp>
#include <accel/detail/net/socket.hpp>

#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

namespace accel::detail {

class StoreConnection {
 public:
  static constexpr std::size_t longest_answer = 1U << 16U;

  /// `peer` names the other side in errors.
  StoreConnection(Fd socket, std::string peer, double deadline)
      : socket_(std::move(socket)), peer_(std::move(peer)), deadline_(deadline) {}

  /// Waits for the service to come up.
  static StoreConnection dial(const Address& address, std::string_view service, double deadline) {
    StoreConnection connection(connect_within(address, deadline - now()), cat(service, " at ", address.text()),
                               deadline);
    if (!connection.socket_) connection.time_out();
    return connection;
  }

  void send(std::string_view bytes) {
    while (!bytes.empty()) {
      wait(POLLOUT);
      const auto sent = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
      if (sent < 0 && errno != EAGAIN && errno != EINTR) fail("closed the connection");
      if (sent > 0) bytes.remove_prefix(static_cast<std::size_t>(sent));
    }
  }

  std::string take(std::size_t count) {
    if (count > longest_answer) fail("announced an answer past the limit of 64 KiB");
    while (unread_.size() < count) require_more();
    std::string taken = unread_.substr(0, count);
    unread_.erase(0, count);
    return taken;
  }

  /// Without its line end.
  std::string take_line() {
    while (unread_.find('\n') == std::string::npos) require_more();
    std::string line = take(unread_.find('\n') + 1);
    line.resize(line.size() - (line.ends_with("\r\n") ? 2 : 1));
    return line;
  }

  /// Whether something arrives within `seconds`.
  bool answers_within(double seconds) { return await(socket_.get(), POLLIN, seconds) && receive(); }

  [[noreturn]] void fail(std::string_view what) const { throw JobError(cat(peer_, ' ', what, '.')); }

 private:
  /// False once the peer has closed.
  bool receive() {
    std::array<char, 1024> block{};
    const auto got = ::recv(socket_.get(), block.data(), block.size(), MSG_DONTWAIT);
    if (got > 0) unread_.append(block.data(), static_cast<std::size_t>(got));
    return got > 0 || (got < 0 && (errno == EAGAIN || errno == EINTR));
  }

  void require_more() {
    if (unread_.size() > longest_answer) fail("sent an answer past the limit of 64 KiB");
    wait(POLLIN);
    if (!receive()) fail("closed the connection");
  }

  void wait(short events) const {
    while (!await(socket_.get(), events, std::min(deadline_ - now(), 1.0))) {
      if (now() >= deadline_) time_out();
    }
  }

  [[noreturn]] void time_out() const {
    throw TimeoutError(cat(peer_, " did not answer in time. If the job is only slow to start, raise ACCEL_TIMEOUT."));
  }

  Fd socket_;
  std::string peer_;
  double deadline_;
  std::string unread_;
};

}  // namespace accel::detail
