#include "architecture.hpp"

#include <algorithm>
#include <cmath>
#include <memory>
#include <string>
#include <utility>

namespace seq2seq::t5 {
namespace {

/// First values matter only for a model that is not loaded. They keep its activations near 1.
Initial by_fan_in(int inputs) { return {.spread = std::sqrt(3 / static_cast<float>(inputs))}; }

/// Each attention and each feed-forward block is a unit. Weights are added in forward order, so this relies on braces
/// being evaluated in order.
struct Builder {
  const Parts& parts;
  Config config;

  [[nodiscard]] Weight matrix(const std::string& name, int outputs, int inputs, int fan_in = 1) const {
    return parts.weights.add_matrix(name + ".weight", outputs, inputs, by_fan_in(inputs * fan_in), parts.precision);
  }

  [[nodiscard]] Norm norm(const std::string& name, float factor = 1) const {
    return {parts, parts.weights.add_vector(name + ".weight", config.width, {.centre = 1}), {}, config.epsilon, factor};
  }

  [[nodiscard]] std::unique_ptr<Block> attention(const std::string& layer, const AttentionOptions& options) const {
    const std::string name = layer + (options.sees == Sees::other_side ? "EncDecAttention." : "SelfAttention.");
    const int inner = config.heads * config.head_size, width = config.width;
    parts.weights.begin_unit(name.substr(0, name.size() - 1));
    BlockLayers layers{norm(layer + "layer_norm"),
                       {parts,
                        {matrix(name + "q", inner, width, config.head_size), matrix(name + "k", inner, width),
                         matrix(name + "v", inner, width)}},
                       {parts, {matrix(name + "o", width, inner)}}};
    return std::make_unique<AttentionBlock>(parts, std::move(layers), options);
  }

  [[nodiscard]] std::unique_ptr<Block> feed_forward(const std::string& layer) const {
    const auto widening = [&](const char* name) {
      return matrix(layer + "DenseReluDense." + name, config.hidden, config.width);
    };
    parts.weights.begin_unit(layer + "DenseReluDense");
    BlockLayers layers{
        norm(layer + "layer_norm"),
        {parts, config.gated ? std::vector{widening("wi_0"), widening("wi_1")} : std::vector{widening("wi")}},
        {parts, {matrix(layer + "DenseReluDense.wo", config.width, config.hidden)}}};
    return std::make_unique<FeedForward>(parts, std::move(layers));
  }

  [[nodiscard]] Stack stack(bool decodes, Weight tokens) const {
    const std::string name = decodes ? "decoder" : "encoder";
    const SharedBias shared(
        parts,
        parts.weights.add_matrix(name + ".block.0.layer.0.SelfAttention.relative_attention_bias.weight", config.buckets,
                                 config.heads, {.spread = 1}, accel::DataType::f32),
        distance_buckets(config, decodes));
    const int count = decodes ? config.decoder_layers : config.encoder_layers;
    std::vector<std::unique_ptr<Block>> blocks;
    for (int index = 0; index < count; ++index) {
      const std::string layer = name + ".block." + std::to_string(index) + ".layer.";
      blocks.push_back(attention(layer + "0.", {decodes ? Sees::own_past : Sees::own_sequence, 1, shared.bias}));
      const Write write = index + 1 == count ? Write::replace : Write::add;
      if (decodes) blocks.push_back(attention(layer + "1.", {Sees::other_side, 1, {}, write}));
      blocks.push_back(feed_forward(layer + (decodes ? "2." : "1.")));
    }
    const float factor = decodes && config.scales_output ? 1 / std::sqrt(static_cast<float>(config.width)) : 1;
    return {parts, {tokens, {}, shared, std::move(blocks), norm(name + ".final_layer_norm", factor)}};
  }

  [[nodiscard]] Network network() const {
    // An embedding is read from its floats, so only an output layer needs a working copy of it.
    const Weight tokens = parts.weights.add_matrix("shared.weight", config.vocabulary, config.width, by_fan_in(1),
                                                   config.tied ? parts.precision : accel::DataType::f32);
    return {stack(false, tokens),
            stack(true, tokens.reuse()),
            {parts, {config.tied ? tokens.reuse() : matrix("lm_head", config.vocabulary, config.width)}}};
  }
};

}  // namespace

std::vector<int> distance_buckets(const Config& config, bool decoder) {
  const int count = decoder ? config.buckets : config.buckets / 2, exact = count / 2;
  const auto span = static_cast<float>(std::log(1.0 * config.max_distance / exact));
  std::vector<int> buckets;
  for (int distance = -config.max_distance; distance <= config.max_distance; ++distance) {
    int bucket = decoder ? std::max(-distance, 0) : std::abs(distance);
    if (bucket >= exact) {  // In floats, as PyTorch rounds them, for some distances lie just on an edge.
      const float share = std::log(static_cast<float>(bucket) / static_cast<float>(exact)) / span;
      bucket = std::min(exact + static_cast<int>(share * static_cast<float>(count - exact)), count - 1);
    }
    buckets.push_back(bucket + (!decoder && distance > 0 ? count : 0));
  }
  return buckets;
}

Architecture architecture_of(const Config& config, int positions) {
  return {.shape = {config.width, config.hidden, config.heads, config.head_size, positions},
          .tokens = {config.start_token, config.end_token},
          .inner_dropout = true,
          .build = [config](const Parts& parts) { return Builder{parts, config}.network(); }};
}

}  // namespace seq2seq::t5
