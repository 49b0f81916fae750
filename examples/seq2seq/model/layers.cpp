#include "model/layers.hpp"

#include <algorithm>
#include <cmath>

namespace seq2seq {
namespace {

Initial xavier(int inputs, int outputs) { return {.spread = std::sqrt(6 / static_cast<float>(inputs + outputs))}; }

/// Queries, keys and values lie side by side, though they need not have the same number of rows.
Heads heads_in(Matrix projected, int queries, int keys) {
  const int width = projected.columns / 3;
  return {projected.top(queries).some_columns(0, width), projected.top(keys).some_columns(width, width),
          projected.top(keys).some_columns(2 * width, width)};
}

Matrix keys_and_values(const Heads& heads) { return heads.keys.some_columns(0, 2 * heads.keys.columns); }

}  // namespace

Initial by_fan_in(int inputs) { return {.spread = 1 / std::sqrt(static_cast<float>(inputs))}; }

Matrix Parts::matrix(int rows, int columns) const {
  const int stride = (columns + 7) / 8 * 8;  // Tensor cores want rows that start on 16 bytes.
  const std::size_t bytes = static_cast<std::size_t>(rows) * static_cast<std::size_t>(stride) * size_of(precision);
  return {{storage.allocate(bytes), precision}, rows, columns, stride};
}

float* Parts::attention_weights() const {
  const int per_row = shape.width / head_size * shape.positions;
  return static_cast<float*>(
      storage.allocate(static_cast<std::size_t>(max_rows) * static_cast<std::size_t>(per_row) * sizeof(float)));
}

Scratch::Scratch(const Parts& parts)
    : stream(parts.activation(parts.shape.width)),
      memory(parts.activation(parts.shape.width)),
      branch(parts.activation(parts.shape.width)),
      normed(parts.activation(parts.shape.width)),
      mixed(parts.activation(parts.shape.width)),
      heads(parts.activation(3 * parts.shape.width)),
      hidden(parts.activation(parts.shape.hidden)),
      attention(parts.attention_weights()) {}

Linear::Linear(const Parts& parts, const std::string& prefix, int inputs, int outputs, Initial weight, Initial bias)
    : operations_(parts.operations),
      weight_(parts.weights.add_matrix(prefix + "weight", outputs, inputs, weight, parts.precision)),
      bias_(parts.weights.add_vector(prefix + "bias", outputs, bias)) {}

void Linear::forward(Matrix out, Matrix in, const Finish& finish, int first) const {
  operations_.linear(out, in, weight_.working.some_rows(first, out.columns), bias_.master + first, finish);
}

void Linear::backward(Matrix d_in, Write write, Matrix d_out, Matrix in, const Gradients& gradients, int first) const {
  operations_.linear_backward(d_in, write, d_out, in, weight_.working.some_rows(first, d_out.columns),
                              {gradients.of(weight_.index) + first * in.columns, gradients.of(bias_.index) + first});
  if (first != 0) return;
  gradients.ready(bias_.index);
  gradients.ready(weight_.index);
}

LayerNorm::LayerNorm(const Parts& parts, const std::string& name)
    : operations_(parts.operations),
      gain_(parts.weights.add_vector(name + ".weight", parts.shape.width, {.centre = 1})),
      bias_(parts.weights.add_vector(name + ".bias", parts.shape.width, {})),
      out_(parts.activation(parts.shape.width)),
      moments_(parts.storage.allocate_array<Moments>(parts.max_rows)) {}

Matrix LayerNorm::forward(Matrix in) {
  in_ = in;
  operations_.layer_norm(output(), in, gain_.master, bias_.master, moments_);
  return output();
}

void LayerNorm::backward(Matrix d_in, Write write, Matrix d_out, const Gradients& gradients) const {
  operations_.layer_norm_backward(d_in.top(in_.rows), write, d_out.top(in_.rows), in_, gain_.master, moments_,
                                  {gradients.of(gain_.index), gradients.of(bias_.index)});
  gradients.ready(bias_.index);
  gradients.ready(gain_.index);
}

Residual::Residual(const Parts& parts, const std::string& name, int inputs, Initial bias)
    : operations_(parts.operations),
      site_(parts.weights.entries().size()),
      linear_(parts, name + ".", inputs, parts.shape.width, xavier(inputs, parts.shape.width), bias),
      out_(parts.activation(parts.shape.width)) {}

Matrix Residual::forward(Matrix stream, Matrix in, const Flow& flow) {
  in_ = in;
  dropout_ = {flow.dropout, flow.key, flow.rows};
  dropout_.key.site = site_;
  linear_.forward(out_.top(in.rows), in, {.dropout = dropout_, .residual = stream});
  return out_.top(in.rows);
}

void Residual::backward(Matrix d_in, Write write, const Scratch& d, const Gradients& gradients) const {
  const Matrix d_out = (dropout_.rate > 0 ? d.branch : d.stream).top(in_.rows);
  if (dropout_.rate > 0) operations_.dropout_backward(d_out, d.stream.top(in_.rows), dropout_);
  linear_.backward(d_in.top(in_.rows), write, d_out, in_, gradients);
}

FeedForward::FeedForward(const Parts& parts, const std::string& layer, const std::string& norm)
    : norm_(parts, norm),
      widen_(parts, layer + ".linear1.", parts.shape.width, parts.shape.hidden,
             xavier(parts.shape.width, parts.shape.hidden), by_fan_in(parts.shape.width)),
      residual_(parts, layer + ".linear2", parts.shape.hidden, by_fan_in(parts.shape.hidden)),
      hidden_(parts.activation(parts.shape.hidden)) {}

Matrix FeedForward::forward(Matrix stream, const Flow& flow) {
  widen_.forward(hidden_.top(stream.rows), norm_.forward(stream), {.relu = true});
  return residual_.forward(stream, hidden_.top(stream.rows), flow);
}

void FeedForward::backward(const Scratch& d, const Gradients& gradients) {
  const Matrix normed = norm_.output();
  residual_.backward(d.hidden, Write::through_relu, d, gradients);
  widen_.backward(d.normed.top(normed.rows), Write::replace, d.hidden.top(normed.rows), normed, gradients);
  norm_.backward(d.stream, Write::add, d.normed, gradients);
}

AttentionBlock::AttentionBlock(const Parts& parts, const std::string& name, const std::string& norm, Sees sees,
                               Write memory_write)
    : operations_(parts.operations),
      norm_(parts, norm),
      projection_(parts, name + ".in_proj_", parts.shape.width, 3 * parts.shape.width,
                  xavier(parts.shape.width, 3 * parts.shape.width), {}),
      residual_(parts, name + ".out_proj", parts.shape.width, {}),
      projected_(parts.matrix(std::max(parts.max_rows, sees == Sees::own_past ? parts.max_cached_rows : 0),
                              3 * parts.shape.width)),
      mixed_(parts.activation(parts.shape.width)),
      attention_{sees, nullptr, nullptr, parts.attention_weights(), parts.shape.positions},
      memory_write_(memory_write) {}

Heads AttentionBlock::project(Matrix normed, const Flow& flow) {
  if (attention_.sees == Sees::other_side) {
    const Heads heads = heads_in(projected_, normed.rows, flow.memory.rows);
    projection_.forward(heads.queries, normed);
    if (flow.generating_at <= 0) projection_.forward(keys_and_values(heads), flow.memory, {}, normed.columns);
    return heads;
  }
  // While generating, each sequence owns `max_keys` rows, and this position's projections go to one of them.
  const int step = flow.generating_at < 0 ? 1 : attention_.max_keys;
  const Matrix newest = projected_.some_rows(std::max(flow.generating_at, 0), normed.rows, step);
  projection_.forward(newest, normed);
  Heads heads = heads_in(projected_, 0, normed.rows * step);
  heads.queries = newest.some_columns(0, normed.columns);
  return heads;
}

Matrix AttentionBlock::forward(Matrix stream, const Flow& flow) {
  memory_ = flow.memory;
  heads_ = project(norm_.forward(stream), flow);
  attention_.query_rows = flow.rows;
  attention_.key_rows = attention_.sees == Sees::other_side ? flow.source_rows : flow.rows;
  operations_.attend(mixed_.top(stream.rows), heads_, attention_);
  return residual_.forward(stream, mixed_.top(stream.rows), flow);
}

void AttentionBlock::backward(const Scratch& d, const Gradients& gradients) {
  const Matrix normed = norm_.output();
  const Heads d_heads = heads_in(d.heads, normed.rows, heads_.keys.rows);
  residual_.backward(d.mixed, Write::replace, d, gradients);
  operations_.attend_backward(d_heads, d.mixed.top(normed.rows), heads_, attention_, d.attention);
  const bool crosses = attention_.sees == Sees::other_side;
  if (crosses) {
    projection_.backward(d.memory.top(memory_.rows), memory_write_, keys_and_values(d_heads), memory_, gradients,
                         normed.columns);
  }
  const Matrix d_projected = crosses ? d_heads.queries : d.heads.top(normed.rows);
  projection_.backward(d.normed.top(normed.rows), Write::replace, d_projected, normed, gradients);
  norm_.backward(d.stream, Write::add, d.normed, gradients);
}

}  // namespace seq2seq
