/// @file
/// An encoder-decoder transformer, written once over Operations. After construction, training allocates nothing and
/// never reads the device. A micro-batch's gradient depends on that micro-batch alone.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "data/tokens.hpp"
#include "model/stack.hpp"

namespace seq2seq {

struct ModelOptions {
  Shape shape;
  accel::DataType precision = accel::DataType::f32;
  float dropout = 0;
  std::uint64_t seed = 0;
  int max_rows = 0;       ///< Tokens on either side of a batch; see `rows_needed`.
  int max_generated = 0;  ///< Sequences generated at once.
};

/// Enough rows for any `batch` of `sequences`, each with a start token.
int rows_needed(const Sequences& sequences, std::size_t batch);

class Model {
 public:
  Model(Operations& operations, Storage& storage, const ModelOptions& options);

  [[nodiscard]] Weights& weights() { return weights_; }

  /// `epoch` picks the dropout masks.
  template <class Indices>
  void forward(const Pairs& pairs, const Indices& indices, std::uint64_t epoch) {
    clear_rows();
    for (const std::size_t sample : indices) append_pair(sample, pairs.sources[sample], pairs.targets[sample]);
    decode(encode(options_.dropout, epoch));
  }

  /// Adds the gradient of the summed loss into `pass`, an accel backward pass, and gives it the loss and its count.
  template <class Pass>
  void backward(Pass& pass) {
    backward(pass.loss_scale(), {.of = [&](std::size_t index) -> float* { return pass.grad(index); },
                                 .ready = [&](std::size_t index) { pass.ready(index); }});
    pass.loss(static_cast<const float*>(loss_.sum));
    pass.count(static_cast<std::size_t>(logits_.rows));
  }

  /// Greedy decoding with a KV cache. The results have no start or end token.
  std::vector<Tokens> generate(const Sequences& sources, std::span<const std::size_t> indices);

 private:
  void clear_rows();
  void append_pair(std::size_t sample, std::span<const int> source, std::span<const int> target);
  void backward(const float* loss_scale, const Gradients& gradients);
  /// Uploads both sides' rows and runs the encoder. Gives the decoder's flow.
  Flow encode(float dropout, std::uint64_t epoch);
  void decode(const Flow& flow);

  ModelOptions options_;
  Weights weights_;
  Parts parts_;
  Weight positions_;
  Stack encoder_, decoder_;
  Linear head_;
  Scratch scratch_;
  Matrix logits_;
  Loss loss_;
  Row *source_rows_, *target_rows_;
  int* chosen_;
  std::vector<Row> host_source_, host_target_;
};

}  // namespace seq2seq
