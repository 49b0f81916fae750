/// @file
/// What a process needs in order to join a job, and how it describes its host to the others.
#pragma once

#include <accel/detail/base/fd.hpp>
#include <accel/detail/net/interfaces.hpp>
#include <accel/detail/net/socket.hpp>

#include <sys/stat.h>
#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace accel::detail {

struct Host {
  std::string name;
  std::string id;            ///< Equal for ranks that can share memory and abstract sockets.
  std::string address = {};  ///< The IP address that other hosts reach. Known for a rank's own host only.

  static Host current() {
    std::array<char, 256> name{};
    (void)::gethostname(name.data(), name.size() - 1);
    struct stat network{};
    (void)::stat("/proc/thread-self/ns/net", &network);
    const auto boot = read_file("/proc/sys/kernel/random/boot_id");
    if (!boot) check_limits("reading this host's id");  // Or else this rank would seem to have a host of its own.
    return {name.data(), cat(boot.value_or(name.data()), network.st_ino)};
  }
};

struct JoinRequest {
  int rank = 0;
  int size = 1;
  Address address = {};     ///< Where rank 0 listens.
  std::string job_id = {};  ///< Keeps apart jobs that were given the same address.
  double timeout = 600;
  Fd listener = {};  ///< Rank 0's socket, if it had to be bound before its address could be told.
  std::vector<std::string> listening_hosts = {};  ///< If any, where rank 0 listens in place of `address.host`.

  /// If set, asked for rank 0's address before each attempt.
  std::function<std::optional<Address>()> locate = {};
  bool address_may_be_stale = false;

  std::string interface = {};
  int host_number = 0;  ///< Ranks with different numbers count as being on different hosts, even on one machine.
  std::string_view noun = "rank";
  bool may_lack_members = false;  ///< Rank 0 goes on at the timeout. Those who are missing have an empty host.
  std::string payload = {};       ///< If not empty, what the others are told in place of the host's id.

  [[nodiscard]] std::uint64_t job_key() const noexcept { return mix(hash(job_id), hash(noun)); }

  /// This host. It has an address only if the job names an interface; otherwise the connections will show one.
  [[nodiscard]] Host own_host() const {
    Host host = Host::current();
    host.id = payload.empty() ? cat(host.id, '/', host_number) : payload;
    if (!interface.empty()) host.address = host_of_interface(interface);
    return host;
  }
};

}  // namespace accel::detail
