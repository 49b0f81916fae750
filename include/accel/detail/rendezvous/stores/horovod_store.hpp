/// @file
/// A client for horovodrun's key-value server: HTTP, a connection a request. A key is a path of two parts.
#pragma once

#include <accel/detail/launchers/launch_info.hpp>
#include <accel/detail/rendezvous/stores/store_connection.hpp>

#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace accel::detail {

/// The body of an HTTP answer, or nothing if its status is 404.
inline std::optional<std::string> take_http_answer(StoreConnection& server) {
  constexpr int most_headers = 100;
  const std::string first = server.take_line();
  const auto words = split(first, ' ');
  if (!first.starts_with("HTTP/") || words.size() < 2 || (words[1] != "200" && words[1] != "404")) {
    server.fail(cat("answered ", quote(first)));
  }
  if (words[1] == "404") return std::nullopt;
  std::size_t length = 0;
  for (int count = 0; count < most_headers; ++count) {
    const std::string header = lower_case(server.take_line());
    if (header.empty()) return server.take(length);
    if (header.starts_with("content-length:")) length = parse_number<std::size_t>(split(header, ':')[1]).value_or(0);
  }
  server.fail(cat("sent more headers than the limit of ", most_headers));
}

class HorovodStore {
 public:
  HorovodStore(Address address, double deadline) : address_(std::move(address)), deadline_(deadline) {}

  void set(std::string_view key, std::string_view value) const { request("PUT", key, value); }
  [[nodiscard]] std::optional<std::string> get(std::string_view key) const { return request("GET", key, ""); }

 private:
  std::optional<std::string> request(std::string_view verb, std::string_view key, std::string_view body) const {
    StoreConnection server = StoreConnection::dial(address_, "horovodrun's store", deadline_);
    server.send(cat(verb, ' ', key, " HTTP/1.0\r\nContent-Length: ", body.size(), "\r\n\r\n", body));
    return take_http_answer(server);
  }

  Address address_;
  double deadline_;
};

}  // namespace accel::detail
