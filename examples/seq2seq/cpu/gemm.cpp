#include "cpu/gemm.hpp"

#include <cblas.h>

#include <algorithm>
#include <array>
#include <string_view>

namespace seq2seq::cpu {
namespace {

// On AVX-512, OpenBLAS multiplies up to a million terms in place. Past that it first copies both operands, which at
// this model's sizes takes a sixth of the time. A panel of 64 columns fills its registers, and one of 128 x 64 fits L1.
constexpr int tile_rows = 120, tile_columns = 64, tile_depth = 128;

/// Says whether tiles pay on this processor.
bool start_openblas() {
  // Ranks are what fills the cores. Threads gain little at these sizes, and their number would change the bits.
  openblas_set_num_threads(1);
  const std::string_view core = openblas_get_corename();
  return core == "SkylakeX" || core == "Cooperlake" || core == "SapphireRapids";
}

/// c += op(a) op(b)
void multiply(Floats c, Floats a, CBLAS_TRANSPOSE a_op, Floats b, CBLAS_TRANSPOSE b_op) {
  const int depth = a_op == CblasTrans ? a.rows : a.columns;
  static const bool tiles_pay = start_openblas();
  if (!tiles_pay) {
    return cblas_sgemm(CblasRowMajor, a_op, b_op, c.rows, c.columns, depth, 1, a.data, a.stride, b.data, b.stride, 1,
                       c.data, c.stride);
  }
  alignas(64) std::array<float, tile_depth * tile_columns> transposed;
  for (int k = 0; k < depth; k += tile_depth) {
    for (int n = 0; n < c.columns; n += tile_columns) {
      Floats panel{transposed.data(), std::min(tile_depth, depth - k), std::min(tile_columns, c.columns - n),
                   tile_columns};
      if (b_op == CblasTrans) {  // The in-place kernel for a transposed b is much slower than this copy.
        cblas_somatcopy(CblasRowMajor, CblasTrans, panel.columns, panel.rows, 1, b[n] + k, b.stride, panel.data,
                        panel.stride);
      } else {
        panel = {b[k] + n, panel.rows, panel.columns, b.stride};
      }
      for (int m = 0; m < c.rows; m += tile_rows) {
        cblas_sgemm(CblasRowMajor, a_op, CblasNoTrans, std::min(tile_rows, c.rows - m), panel.columns, panel.rows, 1,
                    a_op == CblasTrans ? a[k] + m : a[m] + k, a.stride, panel.data, panel.stride, 1, c[m] + n,
                    c.stride);
      }
    }
  }
}

}  // namespace

void add_output(Floats out, Floats in, Floats weight) { multiply(out, in, CblasNoTrans, weight, CblasTrans); }

void add_input_gradient(Floats d_in, Floats d_out, Floats weight) {
  multiply(d_in, d_out, CblasNoTrans, weight, CblasNoTrans);
}

void add_weight_gradient(float* d_weight, Floats d_out, Floats in) {
  multiply({d_weight, d_out.columns, in.columns, in.columns}, d_out, CblasTrans, in, CblasNoTrans);
}

}  // namespace seq2seq::cpu
