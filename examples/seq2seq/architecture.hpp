/// @file
/// The small transformer, with the names and first values of PyTorch's nn.Transformer, and learned positions.
#pragma once

#include "model/model.hpp"

namespace seq2seq {

/// Nothing here is padded. Token 0 is never trained on, so that the weights also fit a PyTorch model, which pads with
/// it. It stands for a symbol of a test word that the model lacks.
inline constexpr int unknown_token = 0, start_token = 1, end_token = 2, first_symbol = 3;

struct Sizes {
  int source_tokens, target_tokens;
  int positions = 40;
  int width = 128;  ///< A multiple of 32, the size of a head.
  int hidden = 512;
  int layers = 2;  ///< On each side.
};

Architecture architecture_of(const Sizes& sizes);

}  // namespace seq2seq
