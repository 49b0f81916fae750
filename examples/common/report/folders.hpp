/// @file
/// Where a run writes.
#pragma once

#include <string>

namespace seq2seq {

struct Folders {
  std::string results, model, checkpoints;

  [[nodiscard]] std::string model_file() const { return model + "/model.safetensors"; }
};

}  // namespace seq2seq
