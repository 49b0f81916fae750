/// @file
/// Borrowed memory. A DeviceSpan is the group's device memory; any other contiguous range is host memory.
#pragma once

#include <accel/core/element.hpp>

#include <cstddef>
#include <span>
#include <type_traits>
#include <utility>

namespace accel {

/// Like `std::span`, for device memory. It has no iterators, because the host may not be able to read the elements.
/// Wrap a device pointer in one to pass it to a collective, which takes any other range for host memory.
template <class T>
class DeviceSpan {
 public:
  /// An empty span.
  DeviceSpan() = default;

  /// Borrows `size` elements at `data`.
  DeviceSpan(T* data, std::size_t size) noexcept : data_(data), size_(size) {}

  /// Makes a read-only span from a writable one.
  template <class Writable>
    requires std::is_same_v<const Writable, T>
  DeviceSpan(DeviceSpan<Writable> other) noexcept : data_(other.data()), size_(other.size()) {}

  [[nodiscard]] T* data() const noexcept { return data_; }           ///< The address of the first element.
  [[nodiscard]] std::size_t size() const noexcept { return size_; }  ///< The number of elements.
  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }   ///< Whether there are no elements.

  /// The `count` elements from `first` on. The bounds are not checked.
  [[nodiscard]] DeviceSpan subspan(std::size_t first, std::size_t count) const noexcept {
    return {data_ + first, count};
  }

 private:
  T* data_ = nullptr;
  std::size_t size_ = 0;
};

/// A borrowed pointer that remembers its element type. Any `T*` of an Element converts to it.
struct AnyPointer {
  void* address = nullptr;        ///< The memory that it points to.
  DataType type = DataType::f32;  ///< The type of the elements there.

  /// A null pointer.
  AnyPointer() = default;

  /// Points to memory whose element type is known only at run time.
  ACCEL_HOST_DEVICE AnyPointer(void* memory, DataType element) noexcept : address(memory), type(element) {}

  /// Takes the element type from the pointer.
  template <Element T>
    requires(!std::is_const_v<T>)
  ACCEL_HOST_DEVICE AnyPointer(T* pointer) noexcept : address(pointer), type(ElementTraits<T>::type) {}

  /// Whether the pointer is not null.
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

/// Memory that a collective can read: a DeviceSpan, a Buffer, or a contiguous host range such as a `std::vector` or a
/// `std::span`. Its items must be trivially copyable.
template <class V>
concept View = (detail::DeviceView<V> || detail::HostView<V>) && std::is_trivially_copyable_v<detail::ItemOf<V>>;

/// A View whose items are not const, so that a collective can write them.
template <class V>
concept WritableView = View<V> && !std::is_const_v<detail::ItemOf<V>>;

/// A View whose items are of an Element type, so that they can be reduced.
template <class V>
concept ElementView = View<V> && Element<detail::ItemOf<V>>;

}  // namespace accel
