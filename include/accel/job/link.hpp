/// @file
/// Messages of the control channel, and a connection that carries them without ever blocking.
/// On the wire: a 4-byte length, a type byte, then 8-byte numbers and length-prefixed texts, all little-endian.
#pragma once

#include <accel/core/error.hpp>
#include <accel/core/fd.hpp>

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

enum class MessageType : std::uint8_t {
  hello,     // To rank 0, on joining; answered by welcome or failed.
  welcome,   // Every rank's host.
  beat,      // A sign of life, with the sender's process. To the hub, also this rank's newest call.
  offer,     // To the hub: this rank's part of an exchange; answered by offers.
  offers,    // Every rank's part.
  call,      // To the hub: a call to compare with the other ranks'; answered by agreed or failed.
  agreed,    // All ranks made this call alike.
  waiting,   // To the hub: this rank has waited long, or too long.
  failed,    // To the hub: this rank cannot go on. From it: the job's first failure.
  left,      // A rank has finished, after so many calls.
  finished,  // To rank 0: every rank has left.
};

class Message {
 public:
  template <class... Fields>
  explicit Message(MessageType type, const Fields&... fields) : bytes_(1, static_cast<char>(type)) {
    (add(fields), ...);
  }

  /// `bytes` is not empty.
  static Message parse(std::string_view bytes) {
    Message message(MessageType::hello);
    message.bytes_ = bytes;
    return message;
  }

  template <class Number>
    requires std::is_integral_v<Number> || std::is_enum_v<Number>
  void add(Number number) {
    const auto wide = static_cast<std::uint64_t>(number);
    bytes_.append(reinterpret_cast<const char*>(&wide), sizeof wide);
  }

  void add(std::string_view text) {
    add(text.size());
    bytes_ += text;
  }

  /// These read the next field, and throw if the message is too short for it.
  std::uint64_t number() {
    std::uint64_t wide = 0;
    std::memcpy(&wide, take(sizeof wide).data(), sizeof wide);
    return wide;
  }
  std::string text() { return std::string(take(number())); }

  [[nodiscard]] MessageType type() const noexcept { return static_cast<MessageType>(bytes_[0]); }
  [[nodiscard]] const std::string& bytes() const noexcept { return bytes_; }

 private:
  std::string_view take(std::size_t size) {
    if (size > bytes_.size() - read_) throw JobError("a control message is cut short");
    read_ += size;
    return std::string_view(bytes_).substr(read_ - size, size);
  }

  std::string bytes_;
  std::size_t read_ = 1;
};

/// Not thread-safe. Once the peer has gone or has sent an oversized message, the link is no longer `open()`.
class Link {
 public:
  static constexpr std::size_t member_limit = std::size_t{64} << 20U;

  Link() = default;
  explicit Link(Fd socket, std::size_t limit = member_limit) : socket_(std::move(socket)), limit_(limit) {}

  void set_limit(std::size_t limit) noexcept { limit_ = limit; }
  [[nodiscard]] bool open() const noexcept { return socket_ && !ended_; }
  [[nodiscard]] int fd() const noexcept { return socket_.get(); }

  /// What to poll for. poll() skips a link that is not open.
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

  /// Sends what the socket will take. A failure shows when reading, after the peer's last words.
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
