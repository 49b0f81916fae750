/// @file
/// The blocks of a pre-norm transformer. Each adds something to the residual stream.
#pragma once

#include <optional>

#include "model/layers.hpp"

namespace seq2seq {

class Block {
 public:
  explicit Block(const Parts& parts) : unit_(parts.weights.end_unit()) {}
  virtual ~Block() = default;

  /// Of its weights, if the architecture began one before it added them.
  [[nodiscard]] std::optional<std::size_t> unit() const { return unit_; }

  /// Called before the first position is generated. What it takes from the arena stays until the last.
  virtual void begin_generating(const Flow& /*flow*/) {}
  virtual Matrix forward(Matrix stream, const Flow& flow) = 0;
  /// Updates the stream's gradient, `d.stream`, in place.
  virtual void backward(const Scratch& d, const Gradients& gradients) = 0;

 private:
  std::optional<std::size_t> unit_;
};

/// A block's layers: the norm, the projection to the block's inside, and the one back to the stream.
struct BlockLayers {
  Norm norm;
  Linear in, out;
};

/// With a ReLU or, if `in` has twice as many outputs as `out` has inputs, a gated GELU.
class FeedForward final : public Block {
 public:
  FeedForward(const Parts& parts, BlockLayers layers);
  Matrix forward(Matrix stream, const Flow& flow) override;
  void backward(const Scratch& d, const Gradients& gradients) override;

 private:
  Operations& operations_;
  Norm norm_;
  Linear widen_;
  Residual residual_;
  Activation hidden_;
  std::optional<Activation> gate_inputs_;
  Dropout dropout_;
};

struct AttentionOptions {
  Sees sees;
  float scale;
  RelativeBias bias{};
  /// How a block that sees the other side writes `d.memory`. A decoder's last is the first to do so.
  Write memory_write = Write::add;
};

/// The outputs of `in` are the queries, the keys and the values.
class AttentionBlock final : public Block {
 public:
  AttentionBlock(const Parts& parts, BlockLayers layers, const AttentionOptions& options);
  void begin_generating(const Flow& flow) override;
  Matrix forward(Matrix stream, const Flow& flow) override;
  void backward(const Scratch& d, const Gradients& gradients) override;

 private:
  [[nodiscard]] bool crosses() const { return attention_.sees == Sees::other_side; }
  Heads project(Matrix normed, const Flow& flow);

  const Parts& parts_;
  Norm norm_;
  Linear projection_;
  Residual residual_;
  Activation projected_, mixed_;
  Matrix cache_;  // While generating: keys and values, in the order in which they were made.
  Matrix memory_;
  Heads heads_;
  Attention attention_;
  Write memory_write_;
};

}  // namespace seq2seq
