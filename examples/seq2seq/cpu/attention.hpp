/// @file
/// Attention over short packed sequences, as plain loops: at these lengths a BLAS call costs more than its work.
#pragma once

#include "cpu/floats.hpp"

namespace seq2seq::cpu {

struct FloatHeads {
  Floats queries, keys, values;
};

void attend(Floats out, FloatHeads in, Attention attention);
void attend_backward(FloatHeads d_in, Floats d_out, FloatHeads in, Attention attention, float* scratch);

}  // namespace seq2seq::cpu
