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

namespace accel {

namespace detail {

/// A Buffer without its type, so that all of them share one instantiation.
template <Device D>
class Allocation {
 public:
  Allocation(const D& device, std::size_t count, std::size_t item_bytes, Memory where)
      : memory_(nullptr, Free{device, count * item_bytes, where}) {
    require(count <= PTRDIFF_MAX / item_bytes, "a Buffer of ", count, " items of ", item_bytes,
            " bytes cannot exist. Is the count negative?");
    if (count != 0) memory_.reset(device.allocate(count * item_bytes, where));
  }

  [[nodiscard]] void* data() const noexcept { return memory_.get(); }
  [[nodiscard]] std::size_t bytes() const noexcept { return memory_ ? memory_.get_deleter().bytes : 0; }

 private:
  struct Free {
    D device;
    std::size_t bytes;
    Memory where;
    void operator()(void* memory) const noexcept { device.deallocate(memory, bytes, where); }
  };

  std::unique_ptr<void, Free> memory_;
};

}  // namespace detail

/// No stream may still be using the memory when the buffer is destroyed.
template <class T, Device D, Memory Where = Memory::device>
  requires std::is_trivially_copyable_v<T>
class Buffer {
 public:
  Buffer(const D& device, std::size_t count) : memory_(device, count, sizeof(T), Where) {}

  [[nodiscard]] T* data() noexcept { return static_cast<T*>(memory_.data()); }
  [[nodiscard]] const T* data() const noexcept { return static_cast<T*>(memory_.data()); }
  [[nodiscard]] std::size_t size() const noexcept { return memory_.bytes() / sizeof(T); }

  [[nodiscard]] DeviceSpan<T> device_span() noexcept
    requires(Where == Memory::device)
  {
    return {data(), size()};
  }
  [[nodiscard]] DeviceSpan<const T> device_span() const noexcept
    requires(Where == Memory::device)
  {
    return {data(), size()};
  }

 private:
  detail::Allocation<D> memory_;
};

template <class T, Device D>
using PinnedBuffer = Buffer<T, D, Memory::pinned>;

}  // namespace accel
