/// @file
/// The listening side of the control port. It passes on only connections whose first message names this job.
/// Garbage, oversized and silent connections are dropped, and cost at most a few descriptors and 4 KiB each.
#pragma once

#include <accel/detail/base/clock.hpp>
#include <accel/detail/net/connection.hpp>
#include <accel/detail/net/failure.hpp>
#include <accel/detail/net/socket.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace accel::detail {

/// The first message on a connection.
struct Hello {
  static constexpr std::uint64_t protocol = hash("accel control channel 3");
  static constexpr std::size_t longest = 4096;

  std::uint64_t job_id = 0;
  std::uint64_t rank = 0;
  std::uint64_t size = 0;
  std::string host_name = {};
  std::string host_id = {};
  std::uint64_t patience_ms = 0;  ///< When the sender will give up.

  [[nodiscard]] Message message() const {
    return Message(MessageType::hello, protocol, job_id, rank, size, host_name, host_id, patience_ms);
  }

  static std::optional<Hello> read(Message& message) {
    try {
      if (message.type() != MessageType::hello || message.number() != protocol) return std::nullopt;
      return Hello{message.number(), message.number(), message.number(),
                   message.text(),   message.text(),   message.number()};
    } catch (const JobError&) {
      return std::nullopt;
    }
  }
};

class HandshakeListener {
 public:
  /// A member that is dropped by mistake, on a crowded host, just connects again.
  static constexpr std::size_t max_pending = 128;
  static constexpr double handshake_seconds = 5;

  struct Arrival {
    Connection connection;
    Hello hello;
  };

  HandshakeListener(std::vector<Fd> listeners, std::uint64_t job_id)
      : listeners_(std::move(listeners)), job_id_(job_id) {}

  void add_interest(std::vector<pollfd>& entries) const {
    for (const Fd& listener : listeners_) entries.push_back({listener.get(), POLLIN, 0});
    for (const Pending& pending : pending_) entries.push_back(pending.connection.interest());
  }

  /// Never blocks, and does a bounded amount of work however fast connections come. Throws if no more can be taken.
  std::vector<Arrival> arrivals() {
    try {
      for (const Fd& listener : listeners_) take_from(listener);
    } catch (const SystemError&) {
      if (pending_.empty()) throw;  // Otherwise they may be the last members, or strangers that will be dropped.
    }
    std::vector<Arrival> arrived;
    for (Pending& pending : pending_) {
      auto message = pending.connection.receive();
      if (!message) continue;
      Connection connection = std::exchange(pending.connection, {});
      auto hello = Hello::read(*message);
      if (hello && hello->job_id == job_id_)
        arrived.push_back({std::move(connection), std::move(*hello)});
      else if (hello)
        connection.send(Message(MessageType::refused));
    }
    std::erase_if(pending_,
                  [](const Pending& one) { return !one.connection.open() || now() > one.since + handshake_seconds; });
    if (pending_.size() > max_pending) pending_.erase(pending_.begin(), pending_.end() - max_pending);
    return arrived;
  }

  void close() {
    listeners_.clear();
    pending_.clear();
  }

 private:
  struct Pending {
    Connection connection;
    double since;
  };

  void take_from(const Fd& listener) {
    for (std::size_t taken = 0; taken < max_pending; ++taken) {
      Fd socket = accept_from(listener);
      if (!socket) break;
      pending_.push_back({Connection(std::move(socket), Hello::longest), now()});
    }
  }

  std::vector<Fd> listeners_;
  std::uint64_t job_id_;
  std::vector<Pending> pending_;
};

}  // namespace accel::detail
