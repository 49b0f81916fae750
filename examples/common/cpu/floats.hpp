/// @file
/// The CPU computes in float. A 16-bit operand is widened into scratch memory, and a 16-bit result is rounded from it,
/// so values round and overflow where they would on a GPU. Float operands are used in place.
#pragma once

#include <accel/device/buffer.hpp>
#include <accel/device/cpu/cpu.hpp>

#include <array>
#include <cstddef>
#include <vector>

#include "model/operations.hpp"

namespace seq2seq::cpu {

struct Floats {
  float* data = nullptr;
  int rows = 0, columns = 0, stride = 0;

  float* operator[](int row) const { return data + static_cast<std::ptrdiff_t>(row) * stride; }
};

/// A block for each operand of one operation. Blocks grow to the largest operand seen.
using Workspace = std::vector<accel::Buffer<float, accel::Cpu>>;

/// The operands of one operation. Results are rounded into place on destruction.
class Operands {
 public:
  explicit Operands(Workspace& workspace) : workspace_(workspace) {}
  Operands(const Operands&) = delete;
  Operands& operator=(const Operands&) = delete;
  ~Operands();

  Floats in(Matrix matrix);
  /// Holds the old values only for Write::add.
  Floats out(Matrix matrix, Write write = Write::replace);

 private:
  struct Result {
    Matrix matrix;
    Floats floats;
  };

  Floats borrow(Matrix matrix);

  Workspace& workspace_;
  std::size_t borrowed_ = 0, result_count_ = 0;
  std::array<Result, 3> results_{};
};

}  // namespace seq2seq::cpu
