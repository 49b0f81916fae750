/// @file
/// What accel asks of a device: memory, streams, events, and four ways to run a function object.
#pragma once

#include <accel/detail/base/bits.hpp>

#include <concepts>
#include <cstddef>
#include <string_view>
#include <utility>

namespace accel {

/// Where memory is allocated.
enum class Memory {
  device,  ///< The device's own memory.
  pinned,  ///< Host memory that a stream can copy to and from without making the host wait.
};

/// What a new stream is for.
enum class StreamUse {
  compute,       ///< The model's work.
  communication  ///< Collectives that should overlap that work. On a GPU it has the highest priority.
};

namespace detail {

struct ReadDoubles {
  const double* values;

  ACCEL_HOST_DEVICE double operator()(std::size_t i) const { return values[i]; }
};

/// Runs work in order, perhaps later. Memory named in a call must live until the stream has passed the call.
///
/// - `copy(to, from, bytes)` and `zero(to, bytes)` take device or pinned memory.
/// - `record(event)` marks the work so far; `wait(event)` holds later work until the event's newest mark is passed.
///   Neither makes the host wait.
/// - `for_each(n, f)` calls `f(i)` for each i below n, in any order.
/// - `reduce(n, f, out)` stores the sum of `f(i)` in the device double `*out`, in an order that depends on n alone.
/// - `for_each_tile(n, f)` takes `tile = f(t)` for each t below n and calls `tile(lanes, i)` for every eighth i below
///   `tile.size` (see simd.hpp). `reduce_tiles(n, f, sums)` also stores the sum of the results in `sums[t]`, in an
///   order that depends on `tile.size` alone.
template <class S, class Event>
concept StreamOf = std::movable<S> && requires(S& stream, Event& event, void* memory, std::size_t n, double* out) {
  stream.copy(memory, memory, n);
  stream.zero(memory, n);
  stream.record(event);
  stream.wait(event);
  stream.for_each(n, ReadDoubles{out});
  stream.reduce(n, ReadDoubles{out}, out);
};

}  // namespace detail

/// Where a rank computes: Cpu or Cuda. A device is a cheap, copyable handle that allocates memory and makes streams and
/// events. Code that uses only what both have runs on either.
///
/// `allocate` gives zeroed memory, aligned to 64 bytes or more and ready for any stream. To learn that work is done,
/// record an event after it, and ask its `done()` or pass it to ProcessGroup::wait.
template <class D>
concept Device =
    std::copyable<D> && std::movable<typename D::Event> && detail::StreamOf<typename D::Stream, typename D::Event> &&
    requires(const D& device, const typename D::Event& event, void* memory, std::size_t bytes) {
      { D::name } -> std::convertible_to<std::string_view>;
      { D::host_memory } -> std::convertible_to<bool>;
      { device.allocate(bytes, Memory::device) } -> std::same_as<void*>;
      { device.deallocate(memory, bytes, Memory::device) } noexcept;
      { device.make_stream(StreamUse::compute) } -> std::same_as<typename D::Stream>;
      { device.make_event() } -> std::same_as<typename D::Event>;
      { event.done() } -> std::same_as<bool>;
    };

}  // namespace accel
