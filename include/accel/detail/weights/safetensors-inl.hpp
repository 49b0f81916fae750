/// @file
/// The bodies of Safetensors.
#pragma once

#include <accel/detail/base/inline.hpp>
#include <accel/detail/weights/tensor_files.hpp>
#include <accel/train/safetensors.hpp>

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace accel {

ACCEL_INLINE Safetensors::Safetensors(const std::string& path) {
  const std::optional<std::string> file = detail::find_weights(path);
  if (!file) detail::refuse_path(path);
  files_ = std::make_shared<const detail::TensorFiles>(*file);
}

ACCEL_INLINE std::optional<std::string> Safetensors::metadata(std::string_view key) const {
  const std::string* const value = detail::find_value(files_->metadata(), key);
  return value != nullptr ? std::optional(*value) : std::nullopt;
}

ACCEL_INLINE std::vector<std::string> Safetensors::names() const {
  std::vector<std::string> all;
  for (const detail::StoredTensor& tensor : files_->tensors()) all.push_back(tensor.name);
  return all;
}

ACCEL_INLINE std::optional<std::vector<std::size_t>> Safetensors::shape(std::string_view name) const {
  const detail::StoredTensor* const tensor = files_->find(name);
  return tensor != nullptr ? std::optional(tensor->shape) : std::nullopt;
}

ACCEL_INLINE std::string Safetensors::bytes(std::string_view name) const {
  const detail::StoredTensor* const tensor = files_->find(name);
  if (tensor == nullptr) throw UsageError(detail::cat(files_->name(), " has no tensor ", detail::quote(name), '.'));
  std::string data(tensor->end - tensor->begin, '\0');
  files_->read(*tensor, 0, data);
  return data;
}

}  // namespace accel
