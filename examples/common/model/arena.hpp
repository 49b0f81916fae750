/// @file
/// The memory of a pass's activations. Layers reserve their largest need when they are built, and in each pass take
/// what that batch needs, end to end. So a pass allocates nothing, and a CPU touches no page that it does not use.
#pragma once

#include <cstddef>
#include <stdexcept>
#include <utility>

#include "model/operations.hpp"
#include "model/storage.hpp"

namespace seq2seq {

class Arena {
 public:
  void reserve(int rows, int columns, accel::DataType type) { size_ += bytes_of(rows, columns, type); }

  /// Call it once, when all layers are built.
  void allocate(Storage& storage) { memory_ = static_cast<std::byte*>(storage.allocate(size_)); }

  Matrix take(int rows, int columns, accel::DataType type) {
    const std::size_t first = std::exchange(used_, used_ + bytes_of(rows, columns, type));
    if (used_ > size_) throw std::logic_error("a pass took more activations than its layers had reserved.");
    return {{memory_ + first, type}, rows, columns, stride_of(columns)};
  }

  /// `rewind(used())` later gives back all that was taken in between.
  [[nodiscard]] std::size_t used() const { return used_; }
  void rewind(std::size_t used = 0) { used_ = used; }

  /// Tensor cores want rows that start on 16 bytes.
  static int stride_of(int columns) { return (columns + 7) / 8 * 8; }

 private:
  static std::size_t bytes_of(int rows, int columns, accel::DataType type) {
    const auto elements = static_cast<std::size_t>(rows) * static_cast<std::size_t>(stride_of(columns));
    return (elements * size_of(type) + 255) / 256 * 256;
  }

  std::byte* memory_ = nullptr;
  std::size_t size_ = 0, used_ = 0;
};

/// One matrix that a layer takes from the arena in each pass.
class Activation {
 public:
  Activation(Arena& arena, int max_rows, int columns, accel::DataType type)
      : arena_(&arena), matrix_{{nullptr, type}, 0, columns, 0} {
    arena.reserve(max_rows, columns, type);
  }

  Matrix take(int rows) { return matrix_ = arena_->take(rows, matrix_.columns, matrix_.data.type); }

  /// What was taken last.
  [[nodiscard]] Matrix matrix() const { return matrix_; }

 private:
  Arena* arena_;
  Matrix matrix_;
};

}  // namespace seq2seq
