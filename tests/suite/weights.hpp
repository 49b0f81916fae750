/// @file
/// A small model with all that is particular to loading and saving weights.
#pragma once

#include "saved_runs.hpp"

#include <support/safetensors_files.hpp>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace test::weights {

using Names = std::vector<std::string>;

/// `head` is tied to `embedding`, and `bias` is frozen and has a working copy. The buffers are `mean` and `count`.
struct Net {
  Group& group;
  DeviceBuffer<float> embedding = to_device(group, Floats(4, -1));
  DeviceBuffer<float> bias = to_device(group, Floats(2, -1));
  DeviceBuffer<accel::bfloat16> copy{group.device(), 2};
  DeviceBuffer<float> mean = to_device(group, Floats{-1});
  DeviceBuffer<std::int64_t> count = to_device<std::int64_t>(group, {-1});
  Ddp ddp{group,
          {{.name = "embedding", .shape = {2, 2}, .data = embedding.data()},
           {.name = "bias", .shape = {2}, .data = bias.data(), .working_copy = copy.data(), .frozen = true},
           {.name = "head", .shape = {2, 2}, .data = embedding.data()}},
          {.buffers = {{"mean", {1}, mean.data()}, {"count", {}, count.data()}}}};

  explicit Net(Group& on) : group(on) {}

  [[nodiscard]] Floats values() const {
    Floats all = group.to_host(embedding);
    for (const float value : group.to_host(bias)) all.push_back(value);
    all.push_back(group.to_host(mean)[0]);
    all.push_back(static_cast<float>(group.to_host(count)[0]));
    return all;
  }
};

inline const Floats untouched(8, -1);
inline const Floats loaded{1, 2, 3, 4, 5, 6, 7, 8};

/// What gives a Net the values `loaded`, in the order in which it saves them.
inline std::vector<FileTensor> net_tensors() {
  return {{"count", "I64", "", bytes_of<std::int64_t>({8})},
          f32_tensor("bias", {5, 6}),
          {"embedding", "F32", "2,2", bytes_of<float>({1, 2, 3, 4})},
          f32_tensor("mean", {7})};
}

inline Files net_folder() { return {{"model.safetensors", safetensors_of(net_tensors())}}; }

/// With `changed` in place of the tensor of its name, or beside the others.
inline std::string net_file_with(const FileTensor& changed) {
  std::vector<FileTensor> tensors = net_tensors();
  std::erase_if(tensors, [&](const FileTensor& tensor) { return tensor.name == changed.name; });
  tensors.push_back(changed);
  return safetensors_of(tensors);
}

inline auto renaming(const std::map<std::string, std::string>& changes) {
  return [changes](const std::string& name) { return changes.contains(name) ? changes.at(name) : name; };
}

}  // namespace test::weights
