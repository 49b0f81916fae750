/// @file
/// Reads or writes a list of memory ranges as if it were one contiguous buffer.
#pragma once

#include <accel/detail/comm/collective.hpp>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>

namespace accel::detail {

class RangeCursor {
 public:
  RangeCursor() = default;
  RangeCursor(const void* data, std::size_t bytes) noexcept
      : data_(static_cast<std::byte*>(const_cast<void*>(data))), run_(bytes), left_(bytes) {}
  RangeCursor(std::span<const Range> ranges, DataType type) noexcept : ranges_(ranges.data()), width_(size_of(type)) {
    for (const Range& range : ranges) left_ += range.count * width_;
  }

  [[nodiscard]] std::size_t left() const noexcept { return left_; }

  /// Passes the next `bytes`, or all that are left, and returns how many. Calls `visit(data, at, size)` for each run of
  /// them, with `at` counting from 0.
  template <class Visitor>
  std::size_t advance(std::size_t bytes, const Visitor& visit) {
    bytes = std::min(bytes, left_);
    for (std::size_t at = 0; at < bytes;) {
      for (; run_ == 0; ++ranges_) {
        data_ = static_cast<std::byte*>(ranges_->data);
        run_ = ranges_->count * width_;
      }
      const std::size_t size = std::min(run_, bytes - at);
      visit(data_, at, size);
      data_ += size;
      run_ -= size;
      at += size;
    }
    left_ -= bytes;
    return bytes;
  }

  /// The same, but it returns a cursor over those bytes.
  RangeCursor split(std::size_t bytes) noexcept {
    RangeCursor first = *this;
    first.left_ = advance(bytes, [](std::byte*, std::size_t, std::size_t) {});
    return first;
  }

  /// The address of all that is left, or null if that is scattered or nothing.
  [[nodiscard]] std::byte* contiguous() const noexcept {
    std::byte* whole = nullptr;
    RangeCursor(*this).advance(left_, [&](std::byte* data, std::size_t, std::size_t size) {
      if (size == left_) whole = data;
    });
    return whole;
  }

  void read(std::byte* to, std::size_t bytes) noexcept {
    advance(bytes, [to](const std::byte* data, std::size_t at, std::size_t size) { std::memcpy(to + at, data, size); });
  }

  void write(const std::byte* from, std::size_t bytes) noexcept {
    advance(bytes, [from](std::byte* data, std::size_t at, std::size_t size) { std::memcpy(data, from + at, size); });
  }

 private:
  const Range* ranges_ = nullptr;  // Those not yet begun.
  std::size_t width_ = 1;
  std::byte* data_ = nullptr;
  std::size_t run_ = 0;
  std::size_t left_ = 0;
};

}  // namespace accel::detail
