/// @file
/// An encoder-decoder transformer, written once over Operations. Each example puts its own together from the blocks.
/// After construction, training allocates nothing and never reads the device. A micro-batch's gradient depends on that
/// micro-batch alone.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "data/tokens.hpp"
#include "model/beam_search.hpp"
#include "model/stack.hpp"

namespace seq2seq {

struct Network {
  Stack encoder, decoder;
  Linear head;
};

struct SpecialTokens {
  int start, end;
  int first_generated = 0;  ///< Tokens below it are never generated.
};

struct Architecture {
  Shape shape;
  SpecialTokens tokens;
  bool inner_dropout;  ///< Whether dropout also acts inside the blocks, as in T5.
  /// Adds the weights in forward order.
  std::function<Network(const Parts&)> build;
};

struct ModelOptions {
  accel::DataType precision = accel::DataType::f32;
  float dropout = 0;
  std::uint64_t seed = 0;
  bool pretrained = false;  ///< The weights will be loaded, so none are drawn.
  bool in_units = false;    ///< accel holds the weights of the architecture's units. See `attach`.
  int max_rows = 0;         ///< Tokens on either side of a batch; see `rows_needed`.
  int max_generated = 0;    ///< Sequences generated at once.
  SearchOptions search{};
};

/// Enough rows for any `batch` of `sequences`, each with a start token.
int rows_needed(const Sequences& sequences, std::size_t batch);

/// What a run says when activations are not finite.
[[noreturn]] void throw_overflow(accel::DataType precision);

class Model {
 public:
  Model(Operations& operations, Storage& storage, const Architecture& architecture, const ModelOptions& options);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  [[nodiscard]] const std::vector<accel::Parameter>& parameters() const { return weights_.parameters(); }
  [[nodiscard]] const std::vector<accel::Unit>& units() const { return weights_.units(); }

  /// A model in units asks `ddp`, the DataParallel that was made from it, for their weights.
  template <class Ddp>
  void attach(Ddp& ddp) {
    weights_.use = {[&ddp](std::size_t unit) { return ddp.use(unit); }};
    weights_.held = [&ddp](std::size_t index, accel::DataType type) -> const void* {
      if (type == accel::DataType::f16) return ddp.template weights<accel::half>(index);
      if (type == accel::DataType::bf16) return ddp.template weights<accel::bfloat16>(index);
      return ddp.weights(index);
    };
  }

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
    backward(pass.loss_scale(), {.address = [&](std::size_t index) -> float* { return pass.grad(index); },
                                 .mark = [&](std::size_t index) { pass.ready(index); },
                                 .use = {[&](std::size_t unit) { return pass.use(unit); }}});
    pass.loss(static_cast<const float*>(loss_.sum));
    pass.count(target_.host.size());
  }

  /// Each sample's loss without dropout, summed over its target's tokens and the end mark. Any number of samples will
  /// do.
  std::vector<double> losses(const Pairs& pairs, std::span<const std::size_t> indices);

  /// Searches with a KV cache, for any number of samples. The results have no start or end mark.
  std::vector<Tokens> generate(const Sequences& sources, std::span<const std::size_t> indices);

 private:
  /// One side's rows.
  struct Side {
    std::vector<Row> host;
    Row* device;
  };

  void clear_rows();
  void append_source(std::size_t sample, std::span<const int> source, Range target);
  void append_pair(std::size_t sample, std::span<const int> source, std::span<const int> target);
  /// Puts a side's rows on the device and into `flow`.
  void upload(Side& side, Flow& flow);
  /// Runs the encoder, and gives the decoder's flow.
  Flow encode(float dropout, std::uint64_t epoch);
  void decode(Flow flow);
  void backward(const float* loss_scale, const Gradients& gradients);
  /// For the sources that have been appended.
  void search(std::span<BeamSearch> searches, std::span<const Range> sources);
  std::vector<Choice> choose_next(int count);

  ModelOptions options_;
  SpecialTokens tokens_;
  bool inner_dropout_;
  Weights weights_;
  Arena arena_;
  Parts parts_;
  Network network_;
  Scratch scratch_;
  Activation logits_;
  Loss loss_;
  Side source_, target_;
  std::vector<int> newest_row_;  // By token, while rows are linked. Otherwise -1.
  float* zero_;
  int* cached_;
  Choice* choices_;
};

}  // namespace seq2seq
