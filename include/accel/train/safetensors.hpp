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

/// Holds the headers, and keeps the files open. Any thread may use it.
class Safetensors {
 public:
  /// `path` is a safetensors file, an index of shards, or a folder with `model.safetensors` or its index. A checkpoint
  /// is read as the plain file that it is, and its checksums are not compared.
  ACCEL_INLINE explicit Safetensors(const std::string& path);

  /// Of the file, or of the first shard.
  [[nodiscard]] ACCEL_INLINE std::optional<std::string> metadata(std::string_view key) const;

  [[nodiscard]] ACCEL_INLINE std::vector<std::string> names() const;  ///< Sorted.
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
