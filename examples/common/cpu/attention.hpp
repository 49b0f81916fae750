/// @file
/// Attention on the CPU, with a head in a few vectors.
#pragma once

#include "cpu/floats.hpp"
#include "model/attention.hpp"

namespace seq2seq::cpu {

using FloatHeads = HeadViews<Floats>;

void attend(Floats out, FloatHeads in, Attention attention);
void attend_backward(FloatHeads d_in, Floats d_out, FloatHeads in, Attention attention, float* scratch);

}  // namespace seq2seq::cpu
