/// @file
/// Which of this machine's addresses belongs to the job. Nothing listens on all of them, and a host name that
/// /etc/hosts maps to loopback or to a container's bridge does not cut the other hosts off.
#pragma once

#include <accel/job/socket.hpp>
#include <accel/job/start.hpp>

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
  return {host.data(), parse_number<int>(port.data()).value_or(0)};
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

struct Interface {
  std::string name;
  std::string host;
};

/// Those that are up, IPv4 first, without IPv6's link-local addresses.
inline std::vector<Interface> interfaces() {
  ifaddrs* list = nullptr;
  check_errno(::getifaddrs(&list), "listing network interfaces");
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

/// The address at which the job's other hosts reach this one: that of its interface, else that which faces
/// `meeting.address`.
inline std::string own_host(const Meeting& meeting) {
  if (std::string host = host_of_interface(meeting.interface); !host.empty()) return host;
  if (meeting.address.is_local() || meeting.address.host == this_host) return outward_host();
  for (const Endpoint& peer : resolve(meeting.address)) {
    const Fd probe(::socket(peer.storage.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (::connect(probe.get(), peer.get(), peer.size) != 0) continue;  // This only asks the routing table.
    std::string host = bound_address(probe).host;
    if (!is_loopback(host) || is_loopback(meeting.address.host)) return host;
  }
  return outward_host();
}

inline bool names_this_machine(const Address& address) {
  if (address.host == this_host) return true;
  const auto own = interfaces();
  for (const Endpoint& endpoint : resolve(address)) {
    const std::string host = numeric_address(endpoint.get()).host;
    if (is_loopback(host)) return true;
    if (std::any_of(own.begin(), own.end(), [&](const Interface& one) { return one.host == host; })) return true;
  }
  return false;
}

/// Where rank 0 listens when the job has a fixed address, as seen from its own machine. A name is only a hint, and
/// an IP address that is not this machine's belongs to something that forwards to it.
inline Address listening_address(const Meeting& meeting) {
  if (meeting.address.is_local() || is_loopback(meeting.address.host)) return meeting.address;
  for (const Interface& interface : interfaces()) {
    if (interface.host == meeting.address.host) return meeting.address;
  }
  return {own_host(meeting), meeting.address.port};
}

}  // namespace accel::detail
