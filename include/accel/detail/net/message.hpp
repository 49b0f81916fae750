/// @file
/// Messages of the control channel: a type byte, then 8-byte numbers and length-prefixed texts, all little-endian.
#pragma once

#include <accel/core/error.hpp>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>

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

}  // namespace accel::detail
