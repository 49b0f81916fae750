#include "architecture.hpp"

#include <cmath>
#include <memory>
#include <string>
#include <utility>

namespace seq2seq {
namespace {

constexpr int head_size = 32;

Initial xavier(int inputs, int outputs) { return {.spread = std::sqrt(6 / static_cast<float>(inputs + outputs))}; }

/// The default of nn.Linear.
Initial by_fan_in(int inputs) { return {.spread = 1 / std::sqrt(static_cast<float>(inputs))}; }

/// A weight's first values depend on how many came before it, so this relies on braces being evaluated in order.
struct Builder {
  const Parts& parts;
  Sizes sizes;

  [[nodiscard]] Weight table(const std::string& name, int rows) const {
    return parts.weights.add_matrix(name, rows, sizes.width, {.spread = 1, .normal = true}, accel::DataType::f32);
  }

  [[nodiscard]] Linear linear(const std::string& prefix, int inputs, int outputs, Initial weight, Initial bias) const {
    return {parts,
            {parts.weights.add_matrix(prefix + "weight", outputs, inputs, weight, parts.precision)},
            parts.weights.add_vector(prefix + "bias", outputs, bias)};
  }

  [[nodiscard]] Norm norm(const std::string& name) const {
    return {parts, parts.weights.add_vector(name + ".weight", sizes.width, {.centre = 1}),
            parts.weights.add_vector(name + ".bias", sizes.width, {}), 1e-5F};
  }

  [[nodiscard]] std::unique_ptr<Block> attention(const std::string& name, const std::string& norm_name, Sees sees,
                                                 Write memory_write = Write::add) const {
    const int width = sizes.width;
    BlockLayers layers{norm(norm_name), linear(name + ".in_proj_", width, 3 * width, xavier(width, 3 * width), {}),
                       linear(name + ".out_proj.", width, width, xavier(width, width), {})};
    const AttentionOptions options{sees, 1 / std::sqrt(float{head_size}), {}, memory_write};
    return std::make_unique<AttentionBlock>(parts, std::move(layers), options);
  }

  [[nodiscard]] std::unique_ptr<Block> feed_forward(const std::string& layer, const std::string& norm_name) const {
    const int width = sizes.width, hidden = sizes.hidden;
    BlockLayers layers{norm(norm_name),
                       linear(layer + ".linear1.", width, hidden, xavier(width, hidden), by_fan_in(width)),
                       linear(layer + ".linear2.", hidden, width, xavier(hidden, width), by_fan_in(hidden))};
    return std::make_unique<FeedForward>(parts, std::move(layers));
  }

  [[nodiscard]] Stack stack(bool decodes, Weight positions) const {
    const std::string name = decodes ? "core.decoder" : "core.encoder";
    const Weight tokens =
        decodes ? table("target.weight", sizes.target_tokens) : table("source.weight", sizes.source_tokens);
    std::vector<std::unique_ptr<Block>> blocks;
    for (int index = 0; index < sizes.layers; ++index) {
      const std::string layer = name + ".layers." + std::to_string(index);
      blocks.push_back(
          attention(layer + ".self_attn", layer + ".norm1", decodes ? Sees::own_past : Sees::own_sequence));
      if (decodes) {
        const Write write = index + 1 == sizes.layers ? Write::replace : Write::add;
        blocks.push_back(attention(layer + ".multihead_attn", layer + ".norm2", Sees::other_side, write));
      }
      blocks.push_back(feed_forward(layer, layer + (decodes ? ".norm3" : ".norm2")));
    }
    return {parts, {tokens, positions, {}, std::move(blocks), norm(name + ".norm")}};
  }

  [[nodiscard]] Network network() const {
    const Weight positions = table("position.weight", sizes.positions);
    return {stack(false, positions), stack(true, positions.reuse()),
            linear("head.", sizes.width, sizes.target_tokens, by_fan_in(sizes.width), by_fan_in(sizes.width))};
  }
};

}  // namespace

Architecture architecture_of(const Sizes& sizes) {
  return {.shape = {sizes.width, sizes.hidden, sizes.width / head_size, head_size, sizes.positions},
          .tokens = {start_token, end_token, end_token},
          .inner_dropout = false,
          .build = [sizes](const Parts& parts) { return Builder{parts, sizes}.network(); }};
}

}  // namespace seq2seq
