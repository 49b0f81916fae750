/// @file
/// One side of the transformer: an embedding, layers of blocks, and a last norm.
#pragma once

#include <memory>
#include <vector>

#include "model/layers.hpp"

namespace seq2seq {

enum class Side { encoder, decoder };

/// A table that is read row by row, and so needs no working copy.
Weight add_embedding(const Parts& parts, std::string name, int rows);

class Stack {
 public:
  /// Both sides share `positions`, so its gradient is the caller's to mark ready.
  Stack(const Parts& parts, Side side, Weight positions);

  Matrix forward(const Flow& flow, int rows);
  void backward(Matrix d_out, const Scratch& d, const Gradients& gradients);
  [[nodiscard]] Matrix output() const { return norm_.output(); }

 private:
  [[nodiscard]] Tables tables(float* tokens, float* positions) const;

  Operations& operations_;
  Weight positions_, tokens_;
  std::vector<std::unique_ptr<Block>> blocks_;
  LayerNorm norm_;
  Matrix embedded_;
  const Row* rows_ = nullptr;
};

}  // namespace seq2seq
