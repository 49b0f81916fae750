/// @file
/// A client for the three requests that accel needs of PyTorch's TCPStore, which a torchrun agent serves.
/// Integers are in host byte order. PyTorch 2.2 added a greeting, and moved each request's number up by one.
#pragma once

#include <accel/detail/rendezvous/stores/store_connection.hpp>

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

namespace accel::detail {

class TorchStore {
 public:
  TorchStore(const Address& address, bool maybe_old, double deadline)
      : old_(maybe_old && speaks_old_protocol(address, deadline)),
        server_(StoreConnection::dial(address, name, deadline)) {
    if (!old_) server_.send('\0' + bytes_of(std::uint32_t{0x3C85F7CE}));  // The server drops a greeting that is split.
  }

  void set(std::string_view key, std::string_view value) {
    server_.send(code(Request::set) + blob(key) + blob(value));
    if (!has(key)) server_.fail("lost a value");  // There is no other acknowledgement.
  }

  std::optional<std::string> get(std::string_view key) {
    if (!has(key)) return std::nullopt;
    server_.send(code(Request::get) + blob(key));
    std::uint64_t size = 0;
    std::memcpy(&size, server_.take(sizeof size).data(), sizeof size);
    return server_.take(size);
  }

 private:
  enum class Request { set = 0, get = 2, check = 4 };
  static constexpr std::string_view name = "torchrun's store";

  /// The greeting would stall an old server for good. This byte asks an old one for its key count, and a new one
  /// ignores it or hangs up.
  static bool speaks_old_protocol(const Address& address, double deadline) {
    StoreConnection probe = StoreConnection::dial(address, name, deadline);
    probe.send("\x06");
    return probe.answers_within(3);
  }

  template <class Integer>
  static std::string bytes_of(Integer value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
  }

  static std::string blob(std::string_view text) { return bytes_of(std::uint64_t{text.size()}).append(text); }

  [[nodiscard]] char code(Request request) const {
    return static_cast<char>(static_cast<int>(request) + (old_ ? 0 : 1));
  }

  bool has(std::string_view key) {
    server_.send(code(Request::check) + bytes_of(std::uint64_t{1}) + blob(key));
    const char answer = server_.take(1)[0];
    if (answer != 0 && answer != 1) server_.fail("does not speak the protocol of a TCPStore");
    return answer == 0;
  }

  bool old_;
  StoreConnection server_;
};

}  // namespace accel::detail
