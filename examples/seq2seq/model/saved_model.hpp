/// @file
/// A model as a safetensors file: float tensors under PyTorch's names, and the alphabets as metadata.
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
};

std::string to_safetensors(const std::vector<Tensor>& tensors, const Alphabets& alphabets);

/// `name` is for messages.
SavedModel from_safetensors(const std::string& name, std::string_view bytes);

}  // namespace seq2seq
