/// @file
/// What accel asks of a backend: untyped, stream-ordered collectives. Typing, checks, barrier, variable-length gather
/// and the staging of host values are written once, in ProcessGroup.
#pragma once

#include <accel/detail/control/call.hpp>
#include <accel/detail/control/job.hpp>
#include <accel/detail/device/inventory.hpp>
#include <accel/device/cpu/cpu.hpp>
#include <accel/device/device.hpp>

#include <concepts>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace accel {

// Always declared, so that a program can list backends that were not built in.
class Shm;
class Nccl;
class Gloo;

struct GroupOptions {
  std::optional<double> timeout = {};  ///< Seconds to wait for a rank. Otherwise ACCEL_TIMEOUT, otherwise 600.
  CpuOptions cpu = {};                 ///< For the backends that run on CPUs.
  std::optional<int> gpu = {};         ///< The visible GPU to use. Otherwise the one numbered like the local rank.
};

namespace detail {

template <class B>
inline constexpr std::string_view backend_name = B::name;
template <>
inline constexpr std::string_view backend_name<Shm> = "shm";
template <>
inline constexpr std::string_view backend_name<Nccl> = "nccl";
template <>
inline constexpr std::string_view backend_name<Gloo> = "gloo";

struct Range {
  void* data;
  std::size_t count;
};

/// The memory of each rank's part of a whole. Ranks agree on the parts' sizes, but may cut them into other ranges.
using Parts = std::vector<std::vector<Range>>;

struct Collective {
  Call call;
  const void* send = nullptr;
  void* receive = nullptr;
  std::span<const Range> ranges = {};  ///< If not empty, an all_reduce in place of each, and of nothing else.
  const Parts* parts = nullptr;        ///< If given, a reduce_scatter or all_gather of these, in place.
};

/// Only such a backend is given `parts`. The others get them packed into equal ones.
template <class B>
concept TakesParts = B::takes_parts;

}  // namespace detail

/// Ranks run the same collectives in the same order, all on one stream at a time. The memory that a collective names
/// belongs to the backend until the stream has passed it. In place means NCCL's: `send == receive`, or for all_gather
/// and reduce_scatter, the small buffer is this rank's part of the large one. Other ranks than a reduce's root have no
/// `receive`. A barrier or a count of 0 moves nothing. All ranks end with the same bits.
///
/// - `inventory()` must leave the process able to fork, and throws if there are devices that cannot be used.
/// - With `checks_calls` the backend notices mismatched calls itself, and every collective waits for all ranks.
///   Without it, ProcessGroup compares calls over the control channel.
/// - Any wait for other ranks polls a `Job::Wait`. `check()` throws an error that arose in the background.
/// - `abort()` makes work in flight end soon. The backend is not used afterwards.
template <class B>
concept Backend = Device<typename B::Device> && std::constructible_from<B, detail::Job&, const GroupOptions&> &&
                  requires(B& backend, const detail::Collective& collective, typename B::Device::Stream& stream) {
                    { B::checks_calls } -> std::convertible_to<bool>;
                    { B::spans_hosts } -> std::convertible_to<bool>;
                    { B::inventory() } -> std::same_as<detail::DeviceInventory>;
                    { backend.device() } -> std::convertible_to<const typename B::Device&>;
                    backend.run(collective, stream);
                    backend.check();
                    { backend.abort() } noexcept;
                  };

}  // namespace accel
