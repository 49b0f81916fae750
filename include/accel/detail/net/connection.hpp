/// @file
/// A socket that carries messages without ever blocking. Each goes with its length in 4 bytes before it.
#pragma once

#include <accel/detail/base/fd.hpp>
#include <accel/detail/net/message.hpp>

#include <poll.h>
#include <sys/socket.h>
#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace accel::detail {

/// Not thread-safe. Once the peer has gone or has sent an oversized message, it is no longer `open()`.
class Connection {
 public:
  static constexpr std::size_t member_limit = std::size_t{64} << 20U;

  Connection() = default;
  explicit Connection(Fd socket, std::size_t limit = member_limit) : socket_(std::move(socket)), limit_(limit) {}

  void set_limit(std::size_t limit) noexcept { limit_ = limit; }
  [[nodiscard]] bool open() const noexcept { return socket_ && !ended_; }
  [[nodiscard]] const Fd& socket() const noexcept { return socket_; }
  [[nodiscard]] int fd() const noexcept { return socket_.get(); }

  /// What to poll for. poll() skips a connection that is not open.
  [[nodiscard]] pollfd interest() const noexcept {
    return {open() ? fd() : -1, static_cast<short>(outgoing_.empty() ? POLLIN : POLLIN | POLLOUT), 0};
  }

  /// Keeps a message for the next flush.
  void queue(const Message& message) {
    if (!open()) return;
    const auto size = static_cast<std::uint32_t>(message.bytes().size());
    outgoing_.append(reinterpret_cast<const char*>(&size), sizeof size).append(message.bytes());
  }

  void send(const Message& message) {
    queue(message);
    flush();
  }

  /// Sends what the socket will take. A failure shows when reading, after the peer's last messages.
  void flush() {
    while (!outgoing_.empty()) {
      const auto sent = ::send(fd(), outgoing_.data(), outgoing_.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
      if (sent < 0 && (errno == EAGAIN || errno == EINTR)) return;
      outgoing_.erase(0, sent < 0 ? outgoing_.size() : static_cast<std::size_t>(sent));
    }
  }

  /// The next whole message, if one has arrived.
  std::optional<Message> receive() {
    while (open()) {
      std::uint32_t size = 0;
      if (incoming_.size() >= sizeof size) {
        std::memcpy(&size, incoming_.data(), sizeof size);
        if (size == 0 || size > limit_) break;
        if (incoming_.size() - sizeof size >= size) {
          Message message = Message::parse(std::string_view(incoming_).substr(sizeof size, size));
          incoming_.erase(0, sizeof size + size);
          return message;
        }
      }
      std::array<char, 4096> block;
      const auto got = ::recv(fd(), block.data(), block.size(), MSG_DONTWAIT);
      if (got < 0 && (errno == EAGAIN || errno == EINTR)) return std::nullopt;
      if (got <= 0) break;
      incoming_.append(block.data(), static_cast<std::size_t>(got));
    }
    ended_ = true;
    return std::nullopt;
  }

 private:
  Fd socket_;
  std::size_t limit_ = member_limit;
  std::string incoming_;
  std::string outgoing_;
  bool ended_ = false;
};

}  // namespace accel::detail
