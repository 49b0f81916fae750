/// @file
/// The products of a linear layer, dense or sparse as their operands are. All add to their results.
#pragma once

#include "cpu/floats.hpp"
#include "cpu/sparse.hpp"

namespace seq2seq::cpu {

class LinearProducts {
 public:
  /// y += x w^T
  void forward(Floats y, Floats x, Floats w);

  /// dw += dy^T x, and dx += dy w. With `masked`, dx is needed only where x is not zero.
  void backward(Floats dx, Floats dw, Floats dy, Floats x, Floats w, bool masked);

 private:
  /// A copy, which is good until the next.
  Floats transposed(Floats w);

  SparseRows rows_, columns_;
  accel::Buffer<float, accel::Cpu> transposed_{accel::Cpu(), 0};
};

}  // namespace seq2seq::cpu
