/// @file
/// The layers that a transformer's blocks are made of. Each keeps what its backward pass needs.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "model/arena.hpp"
#include "model/weights.hpp"

namespace seq2seq {

struct Shape {
  int width, hidden;
  int heads, head_size;
  int positions;  ///< The most tokens in a sequence, on either side.
};

/// What layers are built from.
struct Parts {
  Operations& operations;
  Storage& storage;
  Weights& weights;
  Arena& arena;
  Shape shape;
  accel::DataType precision;
  int max_rows;         ///< On either side of a batch.
  int max_cached_rows;  ///< Beams generated at once, times their length.

  [[nodiscard]] Activation activation(int columns) const { return {arena, max_rows, columns, precision}; }
};

/// One position of the sequences that are being generated.
struct Generating {
  const int* cached;  ///< For each row, the cache's rows of its positions so far. The last is its own.
  int first_row;      ///< Where this position's rows go in the cache.
};

/// The batch that is passing through a stack.
struct Flow {
  const Row* rows = nullptr;
  int count = 0, longest = 0;
  const Row* source_rows = nullptr;
  int longest_source = 0;
  Matrix memory{};  ///< The encoder's output, once the decoder runs.
  /// Of each block's output; and of embeddings, attention weights, hidden units and a stack's output.
  float dropout = 0, inner_dropout = 0;
  accel::RandomKey key{};
  std::optional<Generating> generating{};

  /// A mask is told from the others by the index of a weight next to it.
  [[nodiscard]] Dropout dropout_after(std::size_t weight) const { return {dropout, site(weight), rows}; }
  [[nodiscard]] Dropout dropout_before(std::size_t weight) const {
    return {inner_dropout, site(weight | std::uint64_t{1} << 32U), rows};
  }

 private:
  [[nodiscard]] accel::RandomKey site(std::uint64_t number) const { return {key.seed, key.epoch, 0, number}; }
};

class Linear {
 public:
  /// The rows of `weights`, one matrix after the other, are the outputs.
  Linear(const Parts& parts, std::vector<Weight> weights, std::optional<Weight> bias = {});

  [[nodiscard]] int inputs() const { return weights_[0].columns; }
  [[nodiscard]] int outputs() const { return outputs_; }
  [[nodiscard]] std::size_t index() const { return weights_[0].index; }

  /// `out` may be only some of the outputs, starting at `first`.
  void forward(Matrix out, Matrix in, const Finish& finish = {}, int first = 0) const;
  /// The call for a matrix's first output must be its last: it marks the gradient ready.
  void backward(InputGradient d_in, Matrix d_out, Matrix in, const Gradients& gradients, int first = 0) const;

 private:
  Operations* operations_;
  std::vector<Weight> weights_;
  std::optional<Weight> bias_;
  int outputs_ = 0;
};

class Norm {
 public:
  /// A layer norm or, without a bias, an RMS norm. `factor` scales the gain.
  Norm(const Parts& parts, Weight gain, std::optional<Weight> bias, float epsilon, float factor = 1);

  [[nodiscard]] std::size_t index() const { return gain_.index; }
  [[nodiscard]] Matrix output() const { return out_.matrix(); }

  Matrix forward(Matrix in);
  void backward(Matrix d_in, Write write, Matrix d_out, const Gradients& gradients) const;

 private:
  [[nodiscard]] Normalization normalization() const {
    return {gain_.floats(), bias_ ? bias_->floats() : nullptr, epsilon_, factor_};
  }

  Operations* operations_;
  Weight gain_;
  std::optional<Weight> bias_;
  float epsilon_, factor_;
  Matrix in_;
  Activation out_;
  Moments* moments_;
};

/// Gradients of activations. Only one block's are alive at a time, so all blocks share these.
struct Scratch {
  explicit Scratch(const Parts& parts);
  Matrix stream, memory, branch, normed, mixed, heads, hidden;
  float* attention;
};

/// Ends a block: out = stream + dropout(linear(in)).
class Residual {
 public:
  Residual(const Parts& parts, Linear linear);

  [[nodiscard]] std::size_t index() const { return linear_.index(); }

  Matrix forward(Matrix stream, Matrix in, const Flow& flow);
  void backward(const InputGradient& d_in, const Scratch& d, const Gradients& gradients) const;

 private:
  Operations* operations_;
  Linear linear_;
  Matrix in_;
  Activation out_;
  Dropout dropout_;
};

}  // namespace seq2seq
