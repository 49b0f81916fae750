#include "cpu/linear.hpp"

#include <cstddef>

#include "cpu/gemm.hpp"

namespace seq2seq::cpu {

Floats LinearProducts::transposed(Floats w) {
  const int stride = (w.rows + 15) / 16 * 16 + 16;  // Not a power of two, at which rows would evict one another.
  const std::size_t size = static_cast<std::size_t>(w.columns) * static_cast<std::size_t>(stride);
  if (transposed_.size() < size) transposed_ = {accel::Cpu(), size};
  const Floats copy{transposed_.data(), w.columns, w.rows, stride};
  transpose(copy, w);
  return copy;
}

void LinearProducts::forward(Floats y, Floats x, Floats w) {
  if (!is_sparse(x)) return add_product(y, {x}, {w, /*transposed=*/true});
  rows_.assign(x);
  rows_.add_product(y, transposed(w));
}

void LinearProducts::backward(Floats dx, Floats dw, Floats dy, Floats x, Floats w, bool masked) {
  const bool sparse_input = masked && is_sparse(x);
  if (!sparse_input && !is_sparse(dy)) {
    add_product(dw, {dy, /*transposed=*/true}, {x});
    return add_product(dx, {dy}, {w});
  }
  rows_.assign(sparse_input ? x : dy);
  columns_.assign_transposed(rows_);
  if (!sparse_input) {
    columns_.add_product(dw, x);
    return rows_.add_product(dx, w);
  }
  rows_.add_sampled_product(dx, dy, transposed(w));
  const Floats by_input = transposed(dw);
  columns_.add_product(by_input, dy);
  transpose(dw, by_input);
}

}  // namespace seq2seq::cpu
