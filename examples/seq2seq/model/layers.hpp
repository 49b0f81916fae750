/// @file
/// The parts of a pre-norm transformer. Each keeps what its backward pass needs, in memory allocated once.
/// Weights have the names and first values of PyTorch's nn.Transformer.
#pragma once

#include <functional>
#include <string>

#include "model/operations.hpp"
#include "model/storage.hpp"
#include "model/weights.hpp"

namespace seq2seq {

struct Shape {
  int source_tokens, target_tokens;
  int positions = 40;
  int width = 128;  ///< A multiple of head_size.
  int hidden = 512;
  int layers = 2;  ///< On each side.
};

/// What layers are built from.
struct Parts {
  Operations& operations;
  Storage& storage;
  Weights& weights;
  Shape shape;
  accel::DataType precision;
  int max_rows;         ///< On either side of a batch.
  int max_cached_rows;  ///< Sequences generated at once, times positions.

  [[nodiscard]] Matrix matrix(int rows, int columns) const;
  [[nodiscard]] Matrix activation(int columns) const { return matrix(max_rows, columns); }
  [[nodiscard]] float* attention_weights() const;
};

/// The batch that is passing through.
struct Flow {
  const Row* rows = nullptr;
  const Row* source_rows = nullptr;
  Matrix memory{};  ///< The encoder's output, once the decoder runs.
  float dropout = 0;
  accel::RandomKey key{};
  int generating_at = -1;  ///< If not negative, the rows are this one position of each sequence.
};

/// Where the gradients of weights go.
struct Gradients {
  std::function<float*(std::size_t)> of;
  std::function<void(std::size_t)> ready;
};

/// Gradients of activations. Only one layer's are alive at a time, so all layers share these.
struct Scratch {
  explicit Scratch(const Parts& parts);
  Matrix stream, memory, branch, normed, mixed, heads, hidden;
  float* attention;
};

/// Uniform within 1 / sqrt(inputs): the default of nn.Linear.
Initial by_fan_in(int inputs);

class Linear {
 public:
  Linear(const Parts& parts, const std::string& prefix, int inputs, int outputs, Initial weight, Initial bias);

  /// `out` may be only some of the outputs, starting at `first`.
  void forward(Matrix out, Matrix in, const Finish& finish = {}, int first = 0) const;
  /// The call for the outputs that start at 0 must come last: it marks the gradients ready.
  void backward(Matrix d_in, Write write, Matrix d_out, Matrix in, const Gradients& gradients, int first = 0) const;

 private:
  Operations& operations_;
  Weight weight_, bias_;
};

class LayerNorm {
 public:
  LayerNorm(const Parts& parts, const std::string& name);
  Matrix forward(Matrix in);
  void backward(Matrix d_in, Write write, Matrix d_out, const Gradients& gradients) const;
  [[nodiscard]] Matrix output() const { return out_.top(in_.rows); }

 private:
  Operations& operations_;
  Weight gain_, bias_;
  Matrix in_, out_;
  Moments* moments_;
};

/// Ends a block: out = stream + dropout(linear(in)).
class Residual {
 public:
  Residual(const Parts& parts, const std::string& name, int inputs, Initial bias);
  Matrix forward(Matrix stream, Matrix in, const Flow& flow);
  void backward(Matrix d_in, Write write, const Scratch& d, const Gradients& gradients) const;

 private:
  Operations& operations_;
  std::uint64_t site_;
  Linear linear_;
  Matrix in_, out_;
  Dropout dropout_;
};

/// Adds something to the residual stream. `backward` updates the stream's gradient, `d.stream`, in place.
class Block {
 public:
  virtual ~Block() = default;
  virtual Matrix forward(Matrix stream, const Flow& flow) = 0;
  virtual void backward(const Scratch& d, const Gradients& gradients) = 0;
};

class FeedForward final : public Block {
 public:
  FeedForward(const Parts& parts, const std::string& layer, const std::string& norm);
  Matrix forward(Matrix stream, const Flow& flow) override;
  void backward(const Scratch& d, const Gradients& gradients) override;

 private:
  LayerNorm norm_;
  Linear widen_;
  Residual residual_;
  Matrix hidden_;
};

/// While generating, its projections stay in place from one position to the next: they are the KV cache.
class AttentionBlock final : public Block {
 public:
  /// `memory_write` says how a block that sees the other side writes `d.memory`.
  AttentionBlock(const Parts& parts, const std::string& name, const std::string& norm, Sees sees,
                 Write memory_write = Write::add);
  Matrix forward(Matrix stream, const Flow& flow) override;
  void backward(const Scratch& d, const Gradients& gradients) override;

 private:
  Heads project(Matrix normed, const Flow& flow);

  Operations& operations_;
  LayerNorm norm_;
  Linear projection_;
  Residual residual_;
  Matrix projected_, mixed_, memory_;
  Heads heads_;
  Attention attention_;
  Write memory_write_;
};

}  // namespace seq2seq
