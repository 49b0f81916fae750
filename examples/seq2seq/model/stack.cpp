#include "model/stack.hpp"

#include <string>

namespace seq2seq {
namespace {

std::string name_of(Side side) { return side == Side::encoder ? "core.encoder" : "core.decoder"; }

std::vector<std::unique_ptr<Block>> make_blocks(const Parts& parts, Side side) {
  const bool decodes = side == Side::decoder;
  std::vector<std::unique_ptr<Block>> blocks;
  for (int index = 0; index < parts.shape.layers; ++index) {
    const std::string layer = name_of(side) + ".layers." + std::to_string(index);
    blocks.push_back(std::make_unique<AttentionBlock>(parts, layer + ".self_attn", layer + ".norm1",
                                                      decodes ? Sees::own_past : Sees::own_sequence));
    if (decodes) {
      // Going backward, the last layer is the first to write the gradient of the encoder's output.
      const Write write = index + 1 == parts.shape.layers ? Write::replace : Write::add;
      blocks.push_back(std::make_unique<AttentionBlock>(parts, layer + ".multihead_attn", layer + ".norm2",
                                                        Sees::other_side, write));
    }
    blocks.push_back(std::make_unique<FeedForward>(parts, layer, layer + (decodes ? ".norm3" : ".norm2")));
  }
  return blocks;
}

}  // namespace

Stack::Stack(const Parts& parts, Side side, Weight positions)
    : operations_(parts.operations),
      positions_(positions),
      tokens_(side == Side::encoder ? add_embedding(parts, "source.weight", parts.shape.source_tokens)
                                    : add_embedding(parts, "target.weight", parts.shape.target_tokens)),
      blocks_(make_blocks(parts, side)),
      norm_(parts, name_of(side) + ".norm"),
      embedded_(parts.activation(parts.shape.width)) {}

Weight add_embedding(const Parts& parts, std::string name, int rows) {
  return parts.weights.add_matrix(std::move(name), rows, parts.shape.width, {.spread = 1, .normal = true},
                                  accel::DataType::f32);
}

Tables Stack::tables(float* tokens, float* positions) const {
  return {tokens, positions, tokens_.working.rows, positions_.working.rows};
}

Matrix Stack::forward(const Flow& flow, int rows) {
  rows_ = flow.rows;
  Matrix stream = embedded_.top(rows);
  operations_.embed(stream, rows_, tables(tokens_.master, positions_.master));
  for (const auto& block : blocks_) stream = block->forward(stream, flow);
  return norm_.forward(stream);
}

void Stack::backward(Matrix d_out, const Scratch& d, const Gradients& gradients) {
  norm_.backward(d.stream, Write::replace, d_out, gradients);
  for (auto block = blocks_.rbegin(); block != blocks_.rend(); ++block) (*block)->backward(d, gradients);
  operations_.embed_backward(d.stream.top(output().rows), rows_,
                             tables(gradients.of(tokens_.index), gradients.of(positions_.index)));
  gradients.ready(tokens_.index);
}

}  // namespace seq2seq
