/// @file
/// Whether a silent rank's process still exists. A closed socket usually tells of a death first, but a child that the
/// rank forked, such as a data loader's worker, keeps the socket open.
#pragma once

#include <accel/detail/base/bits.hpp>
#include <accel/detail/base/fd.hpp>
#include <accel/detail/base/text.hpp>
#include <accel/detail/net/connection.hpp>
#include <accel/detail/net/socket.hpp>

#include <sys/stat.h>
#include <sys/syscall.h>
#include <algorithm>
#include <cstdint>
#include <string_view>

namespace accel::detail {

inline constexpr int heartbeat_ms = 100;

/// A silence longer than this is not just the gap between two heartbeats.
inline constexpr double missed_heartbeats = 3e-3 * heartbeat_ms;

/// Whether to look for the process of a rank that has been silent for so long. Not in the last second before the
/// timeout: the other side of a cut network gives up at about that time too, and its exit is then not the cause.
inline bool may_have_died(double silence, double timeout) noexcept {
  return silence > missed_heartbeats && silence < std::max(timeout - 1, 1.0);
}

/// Travels with every heartbeat.
struct ProcessId {
  std::uint64_t space = 0;  ///< Equal where process ids mean the same, and 0 if that is not known.
  std::uint64_t pid = 0;

  static ProcessId current(std::string_view host_id) {
    struct stat ids{};
    const bool known = ::stat("/proc/self/ns/pid", &ids) == 0;
    return {known ? mix(hash(host_id), ids.st_ino) : 0, static_cast<std::uint64_t>(::getpid())};
  }

  static ProcessId read(Message& message) { return {message.number(), message.number()}; }

  /// False if `observer` cannot tell: on another host, in another container, or before Linux 5.3.
  [[nodiscard]] bool has_ended(const ProcessId& observer) const noexcept {
    if (space == 0 || space != observer.space) return false;
    const Fd process(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0)));
    return process ? await(process.get(), POLLIN, 0) : errno == ESRCH;
  }
};

}  // namespace accel::detail
