/// @file
/// Reads from safetensors files what a program must know before it builds its model. It needs no group.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/base/inline.hpp>

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace accel {

namespace detail {

class TensorFiles;

}  // namespace detail

/// Reads names, shapes and single tensors from safetensors files, say to learn a model's size before you build it. It
/// needs no group, keeps the files open, and may be used from any thread.
class Safetensors {
 public:
  /// Opens a safetensors file, the index of a model in several files, or a folder with `model.safetensors` or its
  /// index. A checkpoint is read as a plain file, and its checksums are not verified.
  ACCEL_INLINE explicit Safetensors(const std::string& path);

  /// The value of this key in the metadata of the file, or of the first of several. It is empty if there is no such
  /// key.
  [[nodiscard]] ACCEL_INLINE std::optional<std::string> metadata(std::string_view key) const;

  /// The names of all tensors, sorted.
  [[nodiscard]] ACCEL_INLINE std::vector<std::string> names() const;

  /// A tensor's shape, or nothing if there is no such tensor.
  [[nodiscard]] ACCEL_INLINE std::optional<std::vector<std::size_t>> shape(std::string_view name) const;

  /// A tensor's data as it is stored. Throws if there is no such tensor.
  [[nodiscard]] ACCEL_INLINE std::string bytes(std::string_view name) const;

 private:
  std::shared_ptr<const detail::TensorFiles> files_;
};

}  // namespace accel

#ifndef ACCEL_COMPILED
#include <accel/detail/weights/safetensors-inl.hpp>
#endif
