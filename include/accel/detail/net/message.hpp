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
  // The rendezvous.
  hello,    // To rank 0, on joining; answered by welcome, refused or failed.
  welcome,  // Every rank's host.
  refused,  // The address belongs to another job.

  // Liveness and failures.
  heartbeat,  // The sender's process. To the coordinator, also this rank's step and newest call.
  waiting,    // To the coordinator: this rank has waited long, or too long.
  failed,     // To the coordinator: this rank cannot go on. From it: the job's first failure.
  finish,     // Rank 0 asks to stop the coordinator, which answers once no rank needs it.

  // Groups and their calls.
  open,      // To the coordinator: this rank is in a new group.
  close,     // To the coordinator: this rank has left a group, and these were its last calls.
  departed,  // A rank has left a sequence, after so many calls.
  progress,  // To the coordinator: the hashes of some sequences, each after so many calls.
  probe,     // Asks for a hash after an earlier call; answered by progress.
  confirm,   // To the coordinator: this rank waits for a call to be compared. From it: all made it alike.
  history,   // Asks for a group's recent calls, or gives them.
  text,      // To the coordinator: a text for the other ranks of a sequence. From it: every rank's.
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

  [[nodiscard]] bool at_end() const noexcept { return read_ == bytes_.size(); }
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
