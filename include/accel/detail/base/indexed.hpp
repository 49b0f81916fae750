/// @file
/// Makes a range of anything that has `size()` and computes its items in `operator[]`.
#pragma once

#include <cstddef>
#include <iterator>
#include <utility>

namespace accel::detail {

template <class Range>
class IndexIterator {
 public:
  using iterator_category = std::input_iterator_tag;
  using iterator_concept = std::forward_iterator_tag;
  using value_type = decltype(std::declval<const Range&>()[0]);
  using reference = value_type;
  using pointer = void;
  using difference_type = std::ptrdiff_t;

  IndexIterator() = default;
  IndexIterator(const Range& range, std::size_t index) noexcept : range_(&range), index_(index) {}

  value_type operator*() const { return (*range_)[index_]; }
  IndexIterator& operator++() noexcept {
    ++index_;
    return *this;
  }
  IndexIterator operator++(int) noexcept { return {*range_, index_++}; }
  bool operator==(const IndexIterator& other) const noexcept { return index_ == other.index_; }

 private:
  const Range* range_ = nullptr;
  std::size_t index_ = 0;
};

template <class Derived>
class Indexed {
 public:
  [[nodiscard]] auto begin() const noexcept { return IndexIterator<Derived>(self(), 0); }
  [[nodiscard]] auto end() const noexcept { return IndexIterator<Derived>(self(), self().size()); }
  [[nodiscard]] bool empty() const noexcept { return self().size() == 0; }

 private:
  friend Derived;
  Indexed() = default;

  [[nodiscard]] const Derived& self() const noexcept { return static_cast<const Derived&>(*this); }
};

}  // namespace accel::detail
