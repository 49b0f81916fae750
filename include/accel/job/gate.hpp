/// @file
/// The listening side of the control port. It passes on only connections that greet it as members of this job.
/// Garbage, oversized and silent connections are dropped, and cost at most a few descriptors and 4 KiB each.
#pragma once

#include <accel/core/clock.hpp>
#include <accel/job/failure.hpp>
#include <accel/job/link.hpp>
#include <accel/job/socket.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace accel::detail {

/// The first message on a connection.
struct Hello {
  static constexpr std::uint64_t protocol = hash("accel control channel 1");
  static constexpr std::size_t longest = 4096;

  std::uint64_t job = 0;
  std::uint64_t rank = 0;
  std::uint64_t size = 0;
  std::string host_name = {};
  std::string host_id = {};
  std::uint64_t patience_ms = 0;  ///< When the sender will give up.

  [[nodiscard]] Message message() const {
    return Message(MessageType::hello, protocol, job, rank, size, host_name, host_id, patience_ms);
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

class Gate {
 public:
  /// A member that is dropped by mistake, on a crowded host, just knocks again.
  static constexpr std::size_t most_strangers = 128;
  static constexpr double seconds_to_speak = 5;

  struct Arrival {
    Link link;
    Hello hello;
  };

  Gate(Fd listener, std::uint64_t job) : listener_(std::move(listener)), job_(job) {}

  void add_interest(std::vector<pollfd>& entries) const {
    entries.push_back({listener_.get(), POLLIN, 0});
    for (const Stranger& stranger : strangers_) entries.push_back(stranger.link.interest());
  }

  /// Never blocks, and does a bounded amount of work however fast connections come.
  std::vector<Arrival> arrivals() {
    for (std::size_t taken = 0; taken < most_strangers; ++taken) {
      Fd socket = accept_from(listener_);
      if (!socket) break;
      strangers_.push_back({Link(std::move(socket), Hello::longest), now()});
    }
    std::vector<Arrival> arrived;
    for (Stranger& stranger : strangers_) {
      auto message = stranger.link.receive();
      if (!message) continue;
      Link link = std::exchange(stranger.link, {});
      auto hello = Hello::read(*message);
      if (hello && hello->job == job_)
        arrived.push_back({std::move(link), std::move(*hello)});
      else if (hello)
        link.send(Message(MessageType::left));  // "Not your job."
    }
    std::erase_if(strangers_,
                  [](const Stranger& one) { return !one.link.open() || now() > one.since + seconds_to_speak; });
    if (strangers_.size() > most_strangers) strangers_.erase(strangers_.begin(), strangers_.end() - most_strangers);
    return arrived;
  }

  void close() {
    listener_ = {};
    strangers_.clear();
  }

 private:
  struct Stranger {
    Link link;
    double since;
  };

  Fd listener_;
  std::uint64_t job_;
  std::vector<Stranger> strangers_;
};

}  // namespace accel::detail
