#include "model/stack.hpp"

#include <utility>

namespace seq2seq {

SharedBias::SharedBias(const Parts& parts, Weight weight, std::span<const int> buckets) : table(weight) {
  const auto distances = static_cast<int>(buckets.size());
  auto* on_device = parts.storage.allocate_array<int>(distances);
  parts.storage.upload(on_device, buckets.data(), buckets.size_bytes());
  const auto row_bytes = static_cast<std::size_t>(table.rows * table.columns) * sizeof(float);
  bias = {table.floats(), on_device, distances / 2, table.rows,
          static_cast<float*>(parts.storage.allocate(static_cast<std::size_t>(parts.max_rows) * row_bytes))};
}

Stack::Stack(const Parts& parts, StackLayers layers)
    : operations_(&parts.operations),
      weights_(&parts.weights),
      layers_(std::move(layers)),
      embedded_(parts.activation(parts.shape.width)) {}

void Stack::drop(Matrix values, const Dropout& dropout) const {
  if (dropout.rate > 0) operations_->drop(values, values, dropout);
}

void Stack::begin_generating(const Flow& flow) {
  for (const auto& block : layers_.blocks) {
    const auto scope = weights_->use(block->unit());
    block->begin_generating(flow);
  }
}

Matrix Stack::forward(const Flow& flow) {
  rows_ = flow.rows;
  first_dropout_ = flow.dropout_before(layers_.norm.index());
  last_dropout_ = flow.dropout_after(layers_.norm.index());
  last_dropout_.rate = flow.inner_dropout;

  Matrix stream = embedded_.take(flow.count);
  operations_->embed(stream, rows_,
                     {layers_.tokens.floats(), layers_.positions ? layers_.positions->floats() : nullptr, 0});
  drop(stream, first_dropout_);
  for (const auto& block : layers_.blocks) {
    const auto scope = weights_->use(block->unit());
    stream = block->forward(stream, flow);
  }
  drop(layers_.norm.forward(stream), last_dropout_);
  return output();
}

void Stack::backward(Matrix d_out, const Scratch& d, const Gradients& gradients) {
  const int rows = output().rows;
  drop(d_out.top(rows), last_dropout_);
  layers_.norm.backward(d.stream, Write::replace, d_out, gradients);
  for (auto block = layers_.blocks.rbegin(); block != layers_.blocks.rend(); ++block) {
    const auto scope = gradients.use((*block)->unit());
    (*block)->backward(d, gradients);
  }
  if (const auto& shared = layers_.bias) {
    const int size = shared->table.rows * shared->table.columns;
    operations_->move_column_sums(gradients.of(shared->table), {shared->bias.d_by_query, rows, size, size});
    gradients.ready(shared->table);
  }
  drop(d.stream.top(rows), first_dropout_);
  const int positions = layers_.positions ? layers_.positions->rows : 0;
  operations_->embed_backward(d.stream.top(rows), rows_,
                              {gradients.of(layers_.tokens), gradients.of(layers_.positions), positions});
  gradients.ready(layers_.tokens);
  gradients.ready(layers_.positions);
}

}  // namespace seq2seq
