/// @file
/// A model as a safetensors file: float tensors under PyTorch's names, and the alphabets and the data's reading as
/// metadata.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/dataset.hpp"
#include "model/tensor.hpp"

namespace seq2seq {

inline constexpr std::size_t max_model_mebibytes = 1024;

struct SavedModel {
  std::vector<Tensor> tensors;
  std::optional<Alphabets> alphabets;  ///< A file that PyTorch saved has none.
  std::optional<Reading> reading;      ///< Nor this.
};

std::string to_safetensors(const std::vector<Tensor>& tensors, const Alphabets& alphabets, const Reading& reading);

/// `name` is for messages.
SavedModel from_safetensors(const std::string& name, std::string_view bytes);

/// The reading that the checkpoints in `folder` store, as JSON. It is empty if this host has none that can be read.
/// The model's shape depends on it, so it is needed before accel can resume.
std::string reading_in_checkpoints(const std::string& folder);

}  // namespace seq2seq
