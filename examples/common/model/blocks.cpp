#include "model/blocks.hpp"

#include <algorithm>
#include <utility>

namespace seq2seq {
namespace {

Heads heads_of(Matrix queries, Matrix keys_and_values) {
  return {queries, keys_and_values.some_columns(0, queries.columns),
          keys_and_values.some_columns(queries.columns, queries.columns)};
}

/// Queries, keys and values lie side by side, though they need not have the same number of rows.
Heads heads_in(Matrix projected, int queries, int keys) {
  const int width = projected.columns / 3;
  return heads_of(projected.top(queries).some_columns(0, width), projected.top(keys).some_columns(width, 2 * width));
}

Matrix keys_and_values(const Heads& heads) { return heads.keys.some_columns(0, 2 * heads.keys.columns); }

}  // namespace

FeedForward::FeedForward(const Parts& parts, BlockLayers layers)
    : Block(parts),
      operations_(parts.operations),
      norm_(layers.norm),
      widen_(std::move(layers.in)),
      residual_(parts, std::move(layers.out)),
      hidden_(parts.activation(parts.shape.hidden)) {
  if (widen_.outputs() != parts.shape.hidden) gate_inputs_ = parts.activation(widen_.outputs());
}

Matrix FeedForward::forward(Matrix stream, const Flow& flow) {
  const Matrix normed = norm_.forward(stream), hidden = hidden_.take(stream.rows);
  dropout_ = flow.dropout_before(residual_.index());
  if (gate_inputs_) {
    widen_.forward(gate_inputs_->take(stream.rows), normed);
    operations_.gate(hidden, gate_inputs_->matrix(), dropout_);
  } else {
    widen_.forward(hidden, normed, {.relu = true, .dropout = dropout_});
  }
  return residual_.forward(stream, hidden, flow);
}

void FeedForward::backward(const Scratch& d, const Gradients& gradients) {
  const Matrix normed = norm_.output();
  residual_.backward({.matrix = d.hidden, .relu_slope = gate_inputs_ ? 0 : dropout_.kept_factor()}, d, gradients);
  if (gate_inputs_) operations_.gate_backward(gate_inputs_->matrix(), d.hidden.top(normed.rows), dropout_);
  widen_.backward({d.normed}, gate_inputs_ ? gate_inputs_->matrix() : d.hidden, normed, gradients);
  norm_.backward(d.stream, Write::add, d.normed, gradients);
}

AttentionBlock::AttentionBlock(const Parts& parts, BlockLayers layers, const AttentionOptions& options)
    : Block(parts),
      parts_(parts),
      norm_(layers.norm),
      projection_(std::move(layers.in)),
      residual_(parts, std::move(layers.out)),
      projected_(parts.activation(projection_.outputs())),
      mixed_(parts.activation(projection_.outputs() / 3)),
      attention_{.sees = options.sees,
                 .heads = parts.shape.heads,
                 .head_size = parts.shape.head_size,
                 .scale = options.scale,
                 .bias = options.bias},
      memory_write_(options.memory_write) {
  parts.arena.reserve(parts.max_rows, parts.shape.heads * parts.shape.positions, accel::DataType::f32);
  if (options.sees == Sees::own_sequence) return;
  parts.arena.reserve(crosses() ? parts.max_rows : parts.max_cached_rows, 2 * mixed_.matrix().columns, parts.precision);
}

void AttentionBlock::begin_generating(const Flow& flow) {
  const int width = mixed_.matrix().columns;
  cache_ = parts_.arena.take(crosses() ? flow.memory.rows : parts_.max_cached_rows, 2 * width, parts_.precision);
  if (crosses()) projection_.forward(cache_, flow.memory, {}, width);
}

Heads AttentionBlock::project(Matrix normed, const Flow& flow) {
  const int keys = crosses() && !flow.generating ? flow.memory.rows : normed.rows;
  const Matrix projected = projected_.take(std::max(normed.rows, keys));
  const Heads heads = heads_in(projected, normed.rows, keys);
  const int width = heads.queries.columns;
  if (!crosses() && !flow.generating) {
    projection_.forward(projected, normed);
    return heads;
  }
  projection_.forward(heads.queries, normed);
  if (!flow.generating) {
    projection_.forward(keys_and_values(heads), flow.memory, {}, width);
    return heads;
  }
  if (crosses()) return heads_of(heads.queries, cache_);
  projection_.forward(cache_.some_rows(flow.generating->first_row, normed.rows), normed, {}, width);
  return heads_of(heads.queries, cache_.top(flow.generating->first_row + normed.rows));
}

Matrix AttentionBlock::forward(Matrix stream, const Flow& flow) {
  memory_ = flow.memory;
  heads_ = project(norm_.forward(stream), flow);
  attention_.query_rows = flow.rows;
  attention_.key_rows = crosses() ? flow.source_rows : flow.rows;
  attention_.max_keys = crosses() ? flow.longest_source : flow.longest;
  const Matrix weights = parts_.arena.take(stream.rows, attention_.heads * attention_.max_keys, accel::DataType::f32);
  attention_.weights = static_cast<float*>(weights.data.address);
  attention_.cached = flow.generating ? flow.generating->cached : nullptr;
  attention_.dropout = flow.dropout_before(residual_.index());
  parts_.operations.attend(mixed_.take(stream.rows), heads_, attention_);
  return residual_.forward(stream, mixed_.matrix(), flow);
}

void AttentionBlock::backward(const Scratch& d, const Gradients& gradients) {
  const Matrix normed = norm_.output();
  const Heads d_heads = heads_in(d.heads, normed.rows, heads_.keys.rows);
  residual_.backward({d.mixed}, d, gradients);
  parts_.operations.attend_backward(d_heads, d.mixed.top(normed.rows), heads_, attention_, d.attention);
  if (crosses()) {
    projection_.backward({d.memory, memory_write_}, keys_and_values(d_heads), memory_, gradients,
                         d_heads.queries.columns);
  }
  projection_.backward({d.normed}, crosses() ? d_heads.queries : d.heads, normed, gradients);
  norm_.backward(d.stream, Write::add, d.normed, gradients);
}

}  // namespace seq2seq
