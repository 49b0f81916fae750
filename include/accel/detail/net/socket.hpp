/// @file
/// Non-blocking stream sockets: abstract Unix ones, which leave no file and admit only this user, and TCP.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/base/bits.hpp>
#include <accel/detail/base/clock.hpp>
#include <accel/detail/base/fd.hpp>
#include <accel/detail/net/limits.hpp>

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <cstddef>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace accel::detail {

/// Stands for a host's own name. To listen there is to listen on every interface, and to dial it is to use loopback.
inline constexpr std::string_view this_host = "(this host)";

/// A TCP host and port or, with no host, the name of an abstract Unix socket.
struct Address {
  std::string host = {};
  int port = 0;
  std::string name = {};

  [[nodiscard]] bool is_local() const noexcept { return host.empty(); }
  [[nodiscard]] std::string text() const { return is_local() ? cat('@', name) : cat(host, ':', port); }
};

/// Text that no other job has.
inline std::string random_token() {
  std::uint64_t value = 0;
  check_errno(::getrandom(&value, sizeof value, 0), "drawing a job id");
  return cat(value);
}

inline Address local_address(std::string_view token) { return {.name = cat("accel-", token)}; }

/// Waits up to `seconds` for `events`, and says whether anything happened.
inline bool await(int fd, short events, double seconds) noexcept {
  pollfd entry{fd, events, 0};
  const timespec limit = to_timespec(std::max(seconds, 0.0));
  return ::ppoll(&entry, 1, &limit, nullptr) > 0;
}

struct Endpoint {
  sockaddr_storage storage{};
  socklen_t size = 0;

  [[nodiscard]] const sockaddr* get() const noexcept { return reinterpret_cast<const sockaddr*>(&storage); }
};

/// Empty if the host's name does not resolve, which early in a job may only mean "not yet".
inline std::vector<Endpoint> resolve(const Address& address) {
  std::vector<Endpoint> found;
  const auto add = [&found](const void* bytes, std::size_t size) {
    std::memcpy(&found.emplace_back().storage, bytes, size);
    found.back().size = static_cast<socklen_t>(size);
  };
  if (address.is_local()) {
    sockaddr_un local{AF_UNIX, {}};
    const std::size_t length = address.name.copy(local.sun_path + 1, sizeof local.sun_path - 1);
    add(&local, offsetof(sockaddr_un, sun_path) + 1 + length);
    return found;
  }
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  const auto look_up = [&](const char* host) {
    addrinfo* list = nullptr;
    const int status = ::getaddrinfo(host, cat(address.port).c_str(), &hints, &list);
    if (status == EAI_SYSTEM) check_limits("looking up a host");
    if (status != 0) return;
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(list, ::freeaddrinfo);
    for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) add(entry->ai_addr, entry->ai_addrlen);
  };
  if (address.host == this_host) look_up("::");  // This covers IPv4 too, where the kernel has IPv6.
  look_up(address.host == this_host ? "0.0.0.0" : address.host.c_str());
  return found;
}

/// An empty Fd if the kernel lacks the endpoint's family.
inline Fd open_socket(const Endpoint& endpoint, int type = SOCK_STREAM) {
  Fd socket(::socket(endpoint.storage.ss_family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!socket) check_limits("opening a socket");
  return socket;
}

/// Turns off Nagle's delay on TCP. On a Unix socket, says whether the peer is this user.
inline bool prepare_connection(const Fd& socket) noexcept {
  int domain = 0;
  socklen_t size = sizeof domain;
  if (::getsockopt(socket.get(), SOL_SOCKET, SO_DOMAIN, &domain, &size) != 0) return false;
  if (domain != AF_UNIX) {
    const int on = 1;
    return ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0;
  }
  ucred peer{};
  size = sizeof peer;
  return ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == ::geteuid();
}

/// Unless it `accepts`, the socket only holds its port, on which another of these can then listen.
inline Fd listen_on(const Address& address, bool accepts = true) {
  int error = EADDRNOTAVAIL;
  for (const Endpoint& endpoint : resolve(address)) {
    Fd socket = open_socket(endpoint);
    const int on = 1;
    (void)::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    const int off = 0;
    (void)::setsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
    if (::bind(socket.get(), endpoint.get(), endpoint.size) == 0 &&
        (!accepts || ::listen(socket.get(), SOMAXCONN) == 0)) {
      return socket;
    }
    error = errno;
  }
  if (error == EADDRINUSE && !address.is_local()) {
    throw SystemError(cat(address.text(), " is in use, perhaps by another job. Choose another port with MASTER_PORT."));
  }
  throw_errno(cat("listening on ", address.text()), error);
}

/// The next waiting connection, or an empty Fd.
inline Fd accept_from(const Fd& listener) {
  Fd socket(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket) check_limits("accepting a connection");
  return socket && prepare_connection(socket) ? std::move(socket) : Fd();
}

/// One attempt, of at most `seconds` for each of the host's addresses. An empty Fd if nobody answered, and
/// then `why` gets an errno.
inline Fd try_connect(const Address& address, double seconds, int* why = nullptr) {
  for (const Endpoint& endpoint : resolve(address)) {
    Fd socket = open_socket(endpoint);
    int error = ::connect(socket.get(), endpoint.get(), endpoint.size) == 0 ? 0 : errno;
    if (error == EINPROGRESS && await(socket.get(), POLLOUT, seconds)) {
      socklen_t size = sizeof error;
      (void)::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
    }
    if (error == 0 && prepare_connection(socket)) return socket;
    if (why != nullptr) *why = error;
    check_limits("connecting", error);
    if (error == EADDRNOTAVAIL && endpoint.storage.ss_family == AF_INET) {  // With IPv6 it can also mean "no address".
      throw SystemError(cat("connecting to ", address.text(), " failed: this host has no free port. ",
                            "Widen net.ipv4.ip_local_port_range."));
    }
  }
  return {};
}

/// Tries until `seconds` have passed, because the listener may start later. An empty Fd if it never did.
inline Fd connect_within(const Address& address, double seconds) {
  const double deadline = now() + seconds;
  for (double pause = 0.0005;; pause = std::min(pause * 1.3, 0.2)) {
    if (Fd socket = try_connect(address, std::clamp(deadline - now(), 0.1, 3.0))) return socket;
    if (now() >= deadline) return {};
    sleep_for(pause);
  }
}

}  // namespace accel::detail
