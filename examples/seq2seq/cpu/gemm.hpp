/// @file
/// The three matrix products of a linear layer, through OpenBLAS. All add to their result: asked to replace it,
/// OpenBLAS first clears it in a slow loop of its own.
#pragma once

#include "cpu/floats.hpp"

namespace seq2seq::cpu {

/// out += in weight^T
void add_output(Floats out, Floats in, Floats weight);

/// d_in += d_out weight
void add_input_gradient(Floats d_in, Floats d_out, Floats weight);

/// d_weight += d_out^T in
void add_weight_gradient(float* d_weight, Floats d_out, Floats in);

}  // namespace seq2seq::cpu
