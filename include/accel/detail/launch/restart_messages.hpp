/// @file
/// Reports and rulings as they travel between launchers. Each struct lists its fields once, for both directions.
#pragma once

#include <accel/detail/launch/restart_rules.hpp>
#include <accel/detail/net/message.hpp>

#include <cstddef>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

namespace accel::detail {

class RestartCodec {
 public:
  template <class T>
  static Message encode(T value) {
    Message message(MessageType::text);
    RestartCodec(message, false).one(value);
    return message;
  }

  /// Throws a JobError if the message is not of that type.
  template <class T>
  static T decode(Message message) {
    T value;
    RestartCodec(message, true).one(value);
    return value;
  }

 private:
  RestartCodec(Message& message, bool reads) : message_(message), reads_(reads) {}

  void all(auto&... fields) { (one(fields), ...); }

  void one(Address& a) { all(a.host, a.port, a.name); }
  void one(Attempt& a) { all(a.number, a.restarts, a.stalls, a.best_steps, a.ranks, a.full_ranks, a.members, a.token); }
  void one(HostReport& r) {
    all(r.attempt, r.phase, r.steps, r.ranks, r.lacks_devices, r.launcher, r.ranks_meet, r.has_advanced);
  }
  void one(Plan& p) { all(p.attempt, p.ranks, p.launchers, p.ranks_meet); }
  void one(Ruling& r) { all(r.order, r.status, r.text, r.plan); }

  void one(std::string& text) { reads_ ? (void)(text = message_.text()) : message_.add(text); }

  template <class Number>
    requires std::is_scalar_v<Number>
  void one(Number& number) {
    reads_ ? (void)(number = static_cast<Number>(message_.number())) : message_.add(number);
  }

  template <class T>
  void one(std::optional<T>& value) {
    bool is_there = value.has_value();
    one(is_there);
    if (is_there) one(value ? *value : value.emplace());
  }

  template <class T>
  void one(std::vector<T>& values) {
    std::size_t size = values.size();
    one(size);
    if (size > RestartSettings::max_hosts) throw JobError("a list of hosts is too long");
    values.resize(size);
    for (T& value : values) one(value);
  }

  Message& message_;
  bool reads_;
};

}  // namespace accel::detail
