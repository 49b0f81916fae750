#include "model/layers.hpp"

#include <algorithm>
#include <utility>

namespace seq2seq {
namespace {

Range overlap(Range a, Range b) {
  const int first = std::max(a.first, b.first);
  return {first, std::min(a.first + a.count, b.first + b.count) - first};
}

Matrix scratch_matrix(const Parts& parts, int columns, accel::DataType type) {
  const int stride = Arena::stride_of(columns);
  const std::size_t bytes = static_cast<std::size_t>(parts.max_rows) * static_cast<std::size_t>(stride) * size_of(type);
  return {{parts.storage.allocate(bytes), type}, parts.max_rows, columns, stride};
}

}  // namespace

Linear::Linear(const Parts& parts, std::vector<Weight> weights, std::optional<Weight> bias)
    : operations_(&parts.operations), weights_(std::move(weights)), bias_(bias) {
  for (const Weight& weight : weights_) outputs_ += weight.rows;
}

void Linear::forward(Matrix out, Matrix in, const Finish& finish, int first) const {
  int start = 0;
  for (const Weight& weight : weights_) {
    if (const Range some = overlap({start, weight.rows}, {first, out.columns}); some.count > 0) {
      operations_->linear(out.some_columns(some.first - first, some.count), in,
                          weight.working().some_rows(some.first - start, some.count),
                          bias_ ? bias_->floats() + some.first : nullptr, finish);
    }
    start += weight.rows;
  }
}

void Linear::backward(InputGradient d_in, Matrix d_out, Matrix in, const Gradients& gradients, int first) const {
  d_in.matrix.rows = d_out.rows = in.rows;
  int start = outputs_;
  for (auto weight = weights_.rbegin(); weight != weights_.rend(); ++weight) {
    start -= weight->rows;
    const Range some = overlap({start, weight->rows}, {first, d_out.columns});
    if (some.count <= 0) continue;
    operations_->linear_backward(d_in, d_out.some_columns(some.first - first, some.count), in,
                                 weight->working().some_rows(some.first - start, some.count),
                                 {gradients.of(*weight) + (some.first - start) * in.columns,
                                  bias_ ? gradients.of(bias_) + some.first : nullptr});
    d_in.write = Write::add;
    if (some.first == 0) gradients.ready(bias_);
    if (some.first == start) gradients.ready(*weight);
  }
}

Norm::Norm(const Parts& parts, Weight gain, std::optional<Weight> bias, float epsilon, float factor)
    : operations_(&parts.operations),
      gain_(gain),
      bias_(bias),
      epsilon_(epsilon),
      factor_(factor),
      out_(parts.activation(parts.shape.width)),
      moments_(parts.storage.allocate_array<Moments>(parts.max_rows)) {}

Matrix Norm::forward(Matrix in) {
  in_ = in;
  operations_->normalize(out_.take(in.rows), in, normalization(), moments_);
  return output();
}

void Norm::backward(Matrix d_in, Write write, Matrix d_out, const Gradients& gradients) const {
  operations_->normalize_backward(d_in.top(in_.rows), write, d_out.top(in_.rows), in_, normalization(), moments_,
                                  {gradients.of(gain_), gradients.of(bias_)});
  gradients.ready(bias_);
  gradients.ready(gain_);
}

Scratch::Scratch(const Parts& parts)
    : stream(scratch_matrix(parts, parts.shape.width, parts.precision)),
      memory(scratch_matrix(parts, parts.shape.width, parts.precision)),
      branch(scratch_matrix(parts, parts.shape.width, parts.precision)),
      normed(scratch_matrix(parts, parts.shape.width, parts.precision)),
      mixed(scratch_matrix(parts, parts.shape.heads * parts.shape.head_size, parts.precision)),
      heads(scratch_matrix(parts, 3 * mixed.columns, parts.precision)),
      hidden(scratch_matrix(parts, parts.shape.hidden, parts.precision)),
      attention(static_cast<float*>(
          scratch_matrix(parts, parts.shape.heads * parts.shape.positions, accel::DataType::f32).data.address)) {}

Residual::Residual(const Parts& parts, Linear linear)
    : operations_(&parts.operations), linear_(std::move(linear)), out_(parts.activation(parts.shape.width)) {}

Matrix Residual::forward(Matrix stream, Matrix in, const Flow& flow) {
  in_ = in;
  dropout_ = flow.dropout_after(index());
  linear_.forward(out_.take(in.rows), in, {.dropout = dropout_, .residual = stream});
  return out_.matrix();
}

void Residual::backward(const InputGradient& d_in, const Scratch& d, const Gradients& gradients) const {
  const Matrix d_out = (dropout_.rate > 0 ? d.branch : d.stream).top(in_.rows);
  if (dropout_.rate > 0) operations_->drop(d_out, d.stream.top(in_.rows), dropout_);
  linear_.backward(d_in, d_out, in_, gradients);
}

}  // namespace seq2seq
