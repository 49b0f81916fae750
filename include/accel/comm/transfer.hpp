/// @file
/// One message of a batch for ProcessGroup::send_receive.
#pragma once

#include <accel/comm/backend.hpp>
#include <accel/core/view.hpp>

#include <cstddef>
#include <type_traits>

namespace accel {

namespace detail {

/// A view with its type erased.
struct Operand {
  void* data = nullptr;
  std::size_t count = 0;
  DataType type = DataType::u8;
  bool on_host = true;

  [[nodiscard]] std::size_t bytes() const noexcept { return count * size_of(type); }
};

/// Items that are not Elements travel as bytes.
template <class V>
Operand operand(V& view) noexcept {
  using Item = std::remove_const_t<ItemOf<V>>;
  const auto span = span_of(view);
  void* data = const_cast<Item*>(span.data());
  if constexpr (Element<Item>) {
    return {data, span.size(), data_type<Item>, !DeviceView<V>};
  } else {
    return {data, span.size() * sizeof(Item), DataType::u8, !DeviceView<V>};
  }
}

/// Whether the memory outlives the argument: it is not a temporary that owns it.
template <class V>
concept Borrowed = std::is_lvalue_reference_v<V> || requires(V view) { view.subspan(0, 0); };

}  // namespace detail

/// One send or one receive, for ProcessGroup::send_receive. It borrows the memory, so that cannot be a temporary
/// vector.
class Transfer {
 public:
  /// A transfer that sends `data` to the rank `to`.
  template <View V>
    requires detail::Borrowed<V>
  [[nodiscard]] static Transfer send(V&& data, int to) noexcept {
    return {detail::operand(data), to, false};
  }

  /// A transfer that fills `data` from the rank `from`.
  template <WritableView V>
    requires detail::Borrowed<V>
  [[nodiscard]] static Transfer receive(V&& data, int from) noexcept {
    return {detail::operand(data), from, true};
  }

 private:
  template <Backend>
  friend class ProcessGroup;

  Transfer(const detail::Operand& memory, int peer, bool receives) noexcept
      : operand_(memory), peer_(peer), receives_(receives) {}

  detail::Operand operand_;
  int peer_;
  bool receives_;
};

}  // namespace accel
