/// @file
/// What goes between the three kinds of process. The coordinator, on task 0, decides. Each task has an agent, which
/// touches no device and so can always answer. It passes orders to its workers, one for each device, and kills those
/// that hang. The workers of a trial form an accel job of their own, so a failure ends nothing else.
#pragma once

#include "cluster.hpp"
#include "internals.hpp"

#include <bit>
#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

namespace bench::cluster {

struct Order {
  Test test = Test::devices;
  std::size_t workers = 0;  ///< Of this task. With none, the order only shows that the coordinator lives.
  int first_rank = 0;
  int ranks = 0;
  int host = 0;
  Address address = {};
  std::string job_id = {};
  std::size_t bytes = 0;
  double seconds = 0;
  double timeout = 0;
  bool verbose = false;
  bool is_last = false;
  int status = 0;  ///< With the last.

  void fields(auto& visit) {
    visit(test, workers, first_rank, ranks, host, address.host, address.port, address.name, job_id, bytes, seconds,
          timeout, verbose, is_last, status);
  }
};

struct Reply {
  Outcome outcome = {};
  std::string idle_efa = {};

  void fields(auto& visit) { visit(outcome.fault, outcome.detail, outcome.figures, idle_efa); }

  void add(const Reply& part) {
    outcome.add(part.outcome);
    if (idle_efa.empty()) idle_efa = part.idle_efa;
  }
};

/// An agent's first message. The devices are those of its task alone.
struct Introduction {
  Host host = {};
  Address address = {};    ///< Where its first worker can listen.
  std::string shown = {};  ///< CUDA_VISIBLE_DEVICES. Tasks that differ in it are taken to see different GPUs.

  void fields(auto& visit) {
    visit(host.name, host.machine, host.model, host.devices, host.visible, host.gpus, host.versions, host.state.fault,
          host.state.detail, address.host, address.port, shown);
  }
};

class Encoder {
 public:
  void operator()(const auto&... values) { (put(values), ...); }
  [[nodiscard]] const Message& message() const noexcept { return message_; }

 private:
  template <class T>
  void put(const T& value) {
    if constexpr (std::is_floating_point_v<T>) {
      message_.add(std::bit_cast<std::uint64_t>(value));
    } else if constexpr (requires { message_.add(value); }) {
      message_.add(value);
    } else if constexpr (requires { value.first; }) {
      (*this)(value.first, value.second);
    } else {
      put(value.size());
      for (const auto& item : value) put(item);
    }
  }

  Message message_{MessageType::text};
};

class Decoder {
 public:
  explicit Decoder(Message& message) : message_(message) {}
  void operator()(auto&... values) { (take(values), ...); }

 private:
  template <class T>
  void take(T& value) {
    value = static_cast<T>(message_.number());
  }
  void take(double& value) { value = std::bit_cast<double>(message_.number()); }

  /// Whatever another host says ends up on a terminal, in one line.
  void take(std::string& text) {
    text = message_.text();
    for (char& letter : text) letter = static_cast<unsigned char>(letter) < ' ' || letter == 0x7F ? ' ' : letter;
  }
  void take(std::vector<double>& values) {
    for (std::uint64_t left = message_.number(); left > 0; --left) take(values.emplace_back());
  }
  void take(std::map<std::string, std::string>& values) {
    for (std::uint64_t left = message_.number(); left > 0; --left) {
      std::string key;
      take(key);
      take(values[key]);
    }
  }

  Message& message_;
};

template <class T>
void send(Connection& connection, T value) {
  Encoder encoder;
  value.fields(encoder);
  connection.send(encoder.message());
}

/// Nothing if the other end has gone, or has said nothing when `clock` shows `limit`.
template <class T>
std::optional<T> receive(Connection& connection, Stopwatch& clock, double limit) {
  for (;; (void)await(connection.fd(), connection.interest().events, 0.1)) {
    connection.flush();
    if (auto message = connection.receive()) {
      T value;
      Decoder decoder(*message);
      value.fields(decoder);
      return value;
    }
    if (!connection.open() || clock.seconds() > limit) return std::nullopt;
  }
}

/// An error's message, to end a sentence with.
inline std::string as_clause(std::string_view message) {
  return std::string(message.substr(0, message.size() - (message.ends_with('.') ? 1 : 0)));
}

/// How much longer than an order's timeout an agent may take: it has to kill its workers.
inline constexpr double agent_margin = 10;

}  // namespace bench::cluster
