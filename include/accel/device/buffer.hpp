/// @file
/// Owned, zeroed memory of a device.
#pragma once

#include <accel/core/error.hpp>
#include <accel/core/view.hpp>
#include <accel/device/device.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

namespace accel {

namespace detail {

inline std::size_t buffer_bytes(std::size_t count, std::size_t item_bytes) {
  require(count <= PTRDIFF_MAX / item_bytes, "a Buffer of ", count, " items of ", item_bytes,
          " bytes cannot exist. Is the count negative?");
  return count * item_bytes;
}

/// A Buffer without its type, so that all of them share one instantiation.
template <Device D>
class Allocation {
 public:
  /// It takes `given`, if that is not null, in place of the device's memory.
  Allocation(const D& device, std::size_t bytes, Memory where, const std::shared_ptr<void>& given = {})
      : memory_(given.get(), Free{device, bytes, where, given}) {
    if (!given && bytes != 0) memory_.reset(device.allocate(bytes, where));
  }

  [[nodiscard]] void* data() const noexcept { return memory_.get(); }
  [[nodiscard]] std::size_t bytes() const noexcept { return memory_ ? memory_.get_deleter().bytes : 0; }

 private:
  struct Free {
    D device;
    std::size_t bytes;
    Memory where;
    std::shared_ptr<void> given;
    void operator()(void* memory) noexcept { given ? given.reset() : device.deallocate(memory, bytes, where); }
  };

  std::unique_ptr<void, Free> memory_;
};

}  // namespace detail

/// An array of `T` that owns its memory on a device. It can be moved but not copied, and collectives take it as it is.
/// No stream may still be using the memory when the buffer is destroyed.
template <class T, Device D, Memory Where = Memory::device>
  requires std::is_trivially_copyable_v<T>
class Buffer {
 public:
  /// Allocates `count` items, and sets them to zero.
  Buffer(const D& device, std::size_t count) : memory_(device, detail::buffer_bytes(count, sizeof(T)), Where) {}
  /// @private
  explicit Buffer(detail::Allocation<D> memory) noexcept : memory_(std::move(memory)) {}

  /// The address of the first item. The host cannot read a GPU's memory through it: use ProcessGroup::to_host.
  [[nodiscard]] T* data() noexcept { return static_cast<T*>(memory_.data()); }

  /// The same, read-only.
  [[nodiscard]] const T* data() const noexcept { return static_cast<T*>(memory_.data()); }

  /// The number of items.
  [[nodiscard]] std::size_t size() const noexcept { return memory_.bytes() / sizeof(T); }

  /// Borrows the whole buffer, for example to take a `subspan` of it.
  [[nodiscard]] DeviceSpan<T> device_span() noexcept
    requires(Where == Memory::device)
  {
    return {data(), size()};
  }

  /// The same, read-only.
  [[nodiscard]] DeviceSpan<const T> device_span() const noexcept
    requires(Where == Memory::device)
  {
    return {data(), size()};
  }

 private:
  detail::Allocation<D> memory_;
};

/// A Buffer in host memory that a stream can copy to and from without making the host wait.
template <class T, Device D>
using PinnedBuffer = Buffer<T, D, Memory::pinned>;

}  // namespace accel
