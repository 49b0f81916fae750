/// @file
/// Borrowed memory. A DeviceSpan is the group's device memory; any other contiguous range is host memory.
#pragma once

#include <accel/core/element.hpp>

#include <cstddef>
#include <span>
#include <type_traits>
#include <utility>

namespace accel {

/// Elements in device memory. It has no iterators, because the host may not be able to read them.
template <class T>
class DeviceSpan {
 public:
  DeviceSpan() = default;
  DeviceSpan(T* data, std::size_t size) noexcept : data_(data), size_(size) {}

  template <class Writable>
    requires std::is_same_v<const Writable, T>
  DeviceSpan(DeviceSpan<Writable> other) noexcept : data_(other.data()), size_(other.size()) {}

  [[nodiscard]] T* data() const noexcept { return data_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }
  [[nodiscard]] DeviceSpan subspan(std::size_t first, std::size_t count) const noexcept {
    return {data_ + first, count};
  }

 private:
  T* data_ = nullptr;
  std::size_t size_ = 0;
};

/// A borrowed pointer that remembers its element type. Any `T*` of an Element converts to it.
struct AnyPointer {
  void* address = nullptr;
  DataType type = DataType::f32;

  AnyPointer() = default;
  ACCEL_HOST_DEVICE AnyPointer(void* memory, DataType element) noexcept : address(memory), type(element) {}

  template <Element T>
    requires(!std::is_const_v<T>)
  ACCEL_HOST_DEVICE AnyPointer(T* pointer) noexcept : address(pointer), type(ElementTraits<T>::type) {}

  ACCEL_HOST_DEVICE explicit operator bool() const noexcept { return address != nullptr; }

  /// Advances by whole elements. A null pointer stays null.
  ACCEL_HOST_DEVICE AnyPointer operator+(std::size_t count) const noexcept {
    return {address == nullptr ? nullptr : static_cast<std::byte*>(address) + count * size_of(type), type};
  }
};

namespace detail {

/// What a pointer such as a cudaStream_t points at, which must not pass for the address of a gradient.
template <class T>
concept Handle = std::is_class_v<T> && !requires { sizeof(T); };

template <class V>
concept DeviceView = requires(const V& view) {
  view.device_span();
} || std::is_same_v<std::remove_cvref_t<V>, DeviceSpan<std::remove_pointer_t<decltype(std::declval<V&>().data())>>>;

template <class V>
concept HostView = requires(V& view) { std::span(view); };

/// The DeviceSpan or std::span that `view` stands for.
template <class V>
  requires DeviceView<V> || HostView<V>
auto span_of(V& view) noexcept {
  if constexpr (DeviceView<V>) {
    return DeviceSpan(view.data(), view.size());
  } else {
    return std::span<typename decltype(std::span(view))::element_type>(view);
  }
}

/// The element type of a view, const if the view is read-only.
template <class V>
using ItemOf = std::remove_pointer_t<decltype(span_of(std::declval<V&>()).data())>;

}  // namespace detail

/// A DeviceSpan or Buffer, or a contiguous host range, of items that can be sent as bytes.
template <class V>
concept View = (detail::DeviceView<V> || detail::HostView<V>) && std::is_trivially_copyable_v<detail::ItemOf<V>>;

template <class V>
concept WritableView = View<V> && !std::is_const_v<detail::ItemOf<V>>;

/// A view whose items can be reduced.
template <class V>
concept ElementView = View<V> && Element<detail::ItemOf<V>>;

}  // namespace accel
