/// @file
/// Matrix products through OpenBLAS, on one thread. They add to their result: asked to replace it, OpenBLAS first
/// clears it in a slow loop of its own.
#pragma once

#include "cpu/floats.hpp"

namespace seq2seq::cpu {

struct Factor {
  Floats matrix;
  bool transposed = false;
};

/// c += a b, in whichever of the two ways below suits the processor.
void add_product(Floats c, Factor a, Factor b);

void add_product_whole(Floats c, Factor a, Factor b);
void add_product_in_tiles(Floats c, Factor a, Factor b);

/// to = from^T
void transpose(Floats to, Floats from);

}  // namespace seq2seq::cpu
