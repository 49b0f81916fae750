/// @file
/// One side of the transformer: an embedding, blocks, and a last norm.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "model/blocks.hpp"

namespace seq2seq {

/// A relative position bias that all of a stack's layers share.
struct SharedBias {
  /// `buckets` is by distance, from minus some reach to plus the same.
  SharedBias(const Parts& parts, Weight weight, std::span<const int> buckets);

  Weight table;
  RelativeBias bias;  ///< For the blocks.
};

struct StackLayers {
  Weight tokens;
  std::optional<Weight> positions;
  std::optional<SharedBias> bias;
  std::vector<std::unique_ptr<Block>> blocks;
  Norm norm;
};

class Stack {
 public:
  Stack(const Parts& parts, StackLayers layers);

  void begin_generating(const Flow& flow);
  Matrix forward(const Flow& flow);
  /// It may overwrite `d_out`.
  void backward(Matrix d_out, const Scratch& d, const Gradients& gradients);
  [[nodiscard]] Matrix output() const { return layers_.norm.output(); }
  [[nodiscard]] int vocabulary() const { return layers_.tokens.rows; }

 private:
  void drop(Matrix values, const Dropout& dropout) const;

  Operations* operations_;
  const Weights* weights_;
  StackLayers layers_;
  Activation embedded_;
  const Row* rows_ = nullptr;
  Dropout first_dropout_, last_dropout_;
};

}  // namespace seq2seq
