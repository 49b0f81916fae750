/// @file
/// A model as a safetensors file: tensors under PyTorch's names, and the alphabets and the data's reading as metadata.
#pragma once

#include <accel/ddp.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "dataset.hpp"

namespace seq2seq {

/// What must be known of a saved model before this one is built.
struct SavedModel {
  SavedModel() = default;
  explicit SavedModel(const std::string& path);

  std::optional<Alphabets> alphabets;  ///< A file that PyTorch saved has none.
  std::optional<Reading> reading;      ///< Nor this.
  std::optional<int> positions;
  std::uint64_t hash = 0;  ///< Of its tensors.
};

accel::SaveOptions save_options(const Alphabets& alphabets, const Reading& reading);

/// Throws, naming the tensor, unless the file's names were exactly this model's.
void require_whole(const accel::LoadReport& report);

/// The reading that the checkpoints in `folder` store, as JSON. It is empty if this host has none that can be read.
/// The model's shape depends on it, so it is needed before accel can resume.
std::string reading_in_checkpoints(const std::string& folder);

}  // namespace seq2seq
