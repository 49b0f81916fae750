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

/// No stream may still be using the memory when the buffer is destroyed.
template <class T, Device D, Memory Where = Memory::device>
  requires std::is_trivially_copyable_v<T>
class Buffer {
 public:
  Buffer(const D& device, std::size_t count) : data_(allocate(device, count), Free{device, count}) {}

  [[nodiscard]] T* data() noexcept { return data_.get(); }
  [[nodiscard]] const T* data() const noexcept { return data_.get(); }
  [[nodiscard]] std::size_t size() const noexcept { return data_ ? data_.get_deleter().count : 0; }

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
  struct Free {
    D device;
    std::size_t count;
    void operator()(T* memory) const noexcept { device.deallocate(memory, count * sizeof(T), Where); }
  };

  static T* allocate(const D& device, std::size_t count) {
    detail::require(count <= PTRDIFF_MAX / sizeof(T), "a Buffer of ", count, " items of ", sizeof(T),
                    " bytes cannot exist. Is the count negative?");
    return count == 0 ? nullptr : static_cast<T*>(device.allocate(count * sizeof(T), Where));
  }

  std::unique_ptr<T, Free> data_;
};

template <class T, Device D>
using PinnedBuffer = Buffer<T, D, Memory::pinned>;

}  // namespace accel
