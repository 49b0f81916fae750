/// @file
/// One instantiation of std::sort for all of accel's set-up code. Each further one would cost every user's compile a
/// quarter of a second.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

namespace accel::detail {

/// The indices below `count`, ordered by `less(i, j)`.
[[gnu::noinline]] inline std::vector<std::size_t> sort_indices(std::size_t count, const void* less,
                                                               bool (*call)(const void*, std::size_t, std::size_t)) {
  std::vector<std::size_t> order(count);
  for (std::size_t i = 0; i < count; ++i) order[i] = i;
  std::sort(order.data(), order.data() + count, [=](std::size_t i, std::size_t j) { return call(less, i, j); });
  return order;
}

/// The indices below `count`, ordered by `key(index)` and then by index.
template <class Key>
std::vector<std::size_t> order_by(std::size_t count, const Key& key) {
  return sort_indices(count, &key, [](const void* erased, std::size_t i, std::size_t j) {
    const Key& of = *static_cast<const Key*>(erased);
    return of(i) < of(j) || (!(of(j) < of(i)) && i < j);
  });
}

template <class T, class Key>
void sort_by(std::vector<T>& items, const Key& key) {
  std::vector<T> sorted(items.size());
  T* next = sorted.data();
  for (const std::size_t i : order_by(items.size(), [&](std::size_t at) { return key(items[at]); }))
    *next++ = std::move(items[i]);
  items.swap(sorted);
}

template <class T>
void sort(std::vector<T>& items) {
  sort_by(items, [](const T& item) { return item; });
}

}  // namespace accel::detail
