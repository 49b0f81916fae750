#include "cpu/gemm.hpp"

#include <cblas.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <string_view>

namespace seq2seq::cpu {
namespace {

// On AVX-512, OpenBLAS multiplies up to a million terms in place. Past that it first copies both operands.
// A panel of 64 columns fills its registers, and one of 128 x 64 fits L1.
constexpr int tile_rows = 120, tile_columns = 64, tile_depth = 128;

/// Says whether tiles pay on this processor.
bool start_openblas() {
  // Ranks are what fills the cores. Threads gain little at these sizes, and their number would change the bits.
  openblas_set_num_threads(1);
  const std::string_view core = openblas_get_corename();
#ifdef __x86_64__
  if (core == "Prescott" && __builtin_cpu_supports("avx2")) {
    std::fputs("OpenBLAS does not know this processor, and is slow on it. Set OPENBLAS_CORETYPE=Haswell.\n", stderr);
  }
#endif
  return core == "SkylakeX" || core == "Cooperlake" || core == "SapphireRapids";
}

int depth_of(const Factor& a) { return a.transposed ? a.matrix.rows : a.matrix.columns; }

/// The part that starts at `row` and `column`, where all four numbers are those after transposing.
Factor part_of(const Factor& whole, int row, int column, int rows, int columns) {
  const Floats& m = whole.matrix;
  if (whole.transposed) return {{m[column] + row, columns, rows, m.stride}, true};
  return {{m[row] + column, rows, columns, m.stride}};
}

}  // namespace

void add_product(Floats c, Factor a, Factor b) {
  static const bool tiles_pay = start_openblas();
  // Tiles pay only for a weight matrix that stays in the cache. That is `c` in a weight's gradient, and otherwise `b`.
  const bool small = (a.transposed ? c.rows : depth_of(a)) <= (1 << 16) / c.columns;
  tiles_pay&& small ? add_product_in_tiles(c, a, b) : add_product_whole(c, a, b);
}

void transpose(Floats to, Floats from) {
  cblas_somatcopy(CblasRowMajor, CblasTrans, from.rows, from.columns, 1, from.data, from.stride, to.data, to.stride);
}

void add_product_whole(Floats c, Factor a, Factor b) {
  cblas_sgemm(CblasRowMajor, a.transposed ? CblasTrans : CblasNoTrans, b.transposed ? CblasTrans : CblasNoTrans, c.rows,
              c.columns, depth_of(a), 1, a.matrix.data, a.matrix.stride, b.matrix.data, b.matrix.stride, 1, c.data,
              c.stride);
}

void add_product_in_tiles(Floats c, Factor a, Factor b) {
  alignas(64) std::array<float, tile_depth * tile_columns> copy;
  for (int k = 0; k < depth_of(a); k += tile_depth) {
    for (int n = 0; n < c.columns; n += tile_columns) {
      const int depth = std::min(tile_depth, depth_of(a) - k), columns = std::min(tile_columns, c.columns - n);
      Factor panel = part_of(b, k, n, depth, columns);
      if (panel.transposed) {  // The in-place kernel for a transposed b is much slower than this copy.
        const Floats copied{copy.data(), depth, columns, tile_columns};
        transpose(copied, panel.matrix);
        panel = {copied};
      }
      for (int m = 0; m < c.rows; m += tile_rows) {
        const int rows = std::min(tile_rows, c.rows - m);
        add_product_whole({c[m] + n, rows, columns, c.stride}, part_of(a, m, k, rows, depth), panel);
      }
    }
  }
}

}  // namespace seq2seq::cpu
