/// @file
/// What accel asks of a backend: untyped, stream-ordered collectives and batches of messages. Typing, checks, the
/// collectives that are made of messages, and the staging of host values are written once, above it.
#pragma once

#include <accel/detail/comm/collective.hpp>
#include <accel/detail/device/inventory.hpp>
#include <accel/device/cpu/cpu.hpp>
#include <accel/device/device.hpp>
#include <accel/job/exit_status.hpp>
#include <accel/job/world.hpp>

#include <concepts>
#include <optional>
#include <span>
#include <string_view>

namespace accel {

// Always declared, so that a program can list backends that were not built in.
class Shm;
class Nccl;
class Gloo;

/// The options of `launch`, `launch_threads` and `join`.
struct GroupOptions {
  std::optional<double> timeout = {};  ///< Seconds to wait for another rank. By default, `ACCEL_TIMEOUT` decides.
  CpuOptions cpu = {};                 ///< Options for the backends that run on CPUs.
  std::optional<int> gpu = {};         ///< Which visible GPU to use. By default, the one numbered like the local rank.
};

namespace detail {

class GroupContext;

template <class B>
inline constexpr std::string_view backend_name = B::name;
template <>
inline constexpr std::string_view backend_name<Shm> = "shm";
template <>
inline constexpr std::string_view backend_name<Nccl> = "nccl";
template <>
inline constexpr std::string_view backend_name<Gloo> = "gloo";

/// Only such a backend is given `parts`. The others get them packed into equal ones.
template <class B>
concept TakesParts = B::takes_parts;

}  // namespace detail

// Ranks run the same collectives in the same order, all on one stream at a time. The memory that a collective names
// belongs to the backend until the stream has passed it. In place means NCCL's: `send == receive`, or for all_gather
// and reduce_scatter, the small buffer is this rank's part of the large one. Other ranks than a reduce's root have no
// `receive`. A barrier or a count of 0 moves nothing. All ranks end with the same bits.
//
// - `exchange(transfers, stream)` runs messages side by side. Those from one rank to another match in order, and only
//   those two take part. None is empty, or to the rank itself. A scatter or all_to_all is such a batch, and is given
//   to `run` with a count of 0 before it and, on a GPU, after it.
// - A backend that is faster on memory of its own has `allocate(bytes, most)`: a collective call on idle streams, in
//   which no rank wants more than `most`. It returns a `shared_ptr<void>` to zeroes, or null for the device's memory.
// - `inventory()` must leave the process able to fork, and throws if there are devices that cannot be used.
// - With `checks_calls` the backend notices mismatched collectives itself, and each waits for all ranks. It also pairs
//   only messages with equal tags. Without it, the control channel finds a mismatch a few heartbeats later.
// - Any wait for other ranks polls a `Deadline`. `check()` throws an error that arose in the background.
// - `abort()` makes work in flight end soon. The backend is not used afterwards.

/// What carries a group's calls between the ranks: Shm, Nccl or Gloo. All three are declared even if they are not built
/// in, so a program can always list them in `launch`. Use the concept in templates that work on any of them. What it
/// requires of a backend is not public.
template <class B>
concept Backend =
    Device<typename B::Device> && std::constructible_from<B, detail::GroupContext&, const GroupOptions&> &&
    requires(B& backend, const detail::Collective& collective, std::span<const detail::PeerTransfer> transfers,
             typename B::Device::Stream& stream) {
      { B::checks_calls } -> std::convertible_to<bool>;
      { B::spans_hosts } -> std::convertible_to<bool>;
      { B::inventory() } -> std::same_as<detail::DeviceInventory>;
      { backend.device() } -> std::convertible_to<const typename B::Device&>;
      backend.run(collective, stream);
      backend.exchange(transfers, stream);
      backend.check();
      { backend.abort() } noexcept;
    };

}  // namespace accel
