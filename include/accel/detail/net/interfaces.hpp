/// @file
/// This machine's network interfaces and their addresses.
#pragma once

#include <accel/detail/base/parse.hpp>
#include <accel/detail/net/socket.hpp>

#include <ifaddrs.h>
#include <net/if.h>
#include <algorithm>
#include <array>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace accel::detail {

inline Address numeric_address(const sockaddr* address) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  ::getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  std::string_view name = host.data();
  // A socket that takes both families shows an IPv4 address in IPv6's form.
  if (name.starts_with("::ffff:") && name.find('.') != std::string_view::npos) name.remove_prefix(7);
  return {std::string(name), parse_number<int>(port.data()).value_or(0)};
}

/// This end of a TCP or UDP socket. That of a Unix socket has no host.
inline Address bound_address(const Fd& socket) {
  Endpoint own{.size = sizeof(sockaddr_storage)};
  check_errno(::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&own.storage), &own.size), "naming a socket");
  return own.storage.ss_family == AF_UNIX ? Address{} : numeric_address(own.get());
}

inline bool is_loopback(std::string_view host) {
  const bool numeric = host.find_first_not_of("0123456789.") == std::string_view::npos;
  return (numeric && host.starts_with("127.")) || host == "::1" || host == "localhost";
}

/// Whether a connection's other end is on another machine.
inline bool leaves_this_machine(const Fd& socket) {
  const std::string own = bound_address(socket).host;
  Endpoint peer{.size = sizeof(sockaddr_storage)};
  if (own.empty() || is_loopback(own)) return false;
  return ::getpeername(socket.get(), reinterpret_cast<sockaddr*>(&peer.storage), &peer.size) != 0 ||
         numeric_address(peer.get()).host != own;
}

struct Interface {
  std::string name;
  std::string host;
};

/// Those that are up, IPv4 first, without IPv6's link-local addresses.
inline std::vector<Interface> interfaces() {
  ifaddrs* list = nullptr;
  constexpr std::string_view doing = "listing network interfaces";
  if (::getifaddrs(&list) != 0) {
    check_limits(doing);
    throw_errno(doing);
  }
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, ::freeifaddrs);
  std::vector<Interface> found;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
      if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != family || (entry->ifa_flags & IFF_UP) == 0)
        continue;
      std::string host = numeric_address(entry->ifa_addr).host;
      if (!host.starts_with("fe80:")) found.push_back({entry->ifa_name, std::move(host)});
    }
  }
  return found;
}

/// Empty if there is no such interface.
inline std::string host_of_interface(std::string_view name) {
  for (Interface& interface : interfaces()) {
    if (interface.name == name) return std::move(interface.host);
  }
  return {};
}

/// The address on the default route, else the first beyond loopback, else loopback.
inline std::string outward_host() {
  const std::string routes = read_file("/proc/net/route").value_or("");
  for (const auto line : split(routes, '\n')) {
    const auto fields = split(line, '\t');
    if (fields.size() < 8 || fields[1] != "00000000" || fields[7] != "00000000") continue;
    if (std::string host = host_of_interface(fields[0]); !host.empty()) return host;
  }
  for (Interface& interface : interfaces()) {
    if (!is_loopback(interface.host)) return std::move(interface.host);
  }
  return "127.0.0.1";
}

}  // namespace accel::detail
