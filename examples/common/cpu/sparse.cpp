#include "cpu/sparse.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <numeric>

#include "cpu/vectorised.hpp"

namespace seq2seq::cpu {

bool is_sparse(Floats matrix) {
  constexpr int samples = 16, fewest_rows = 64, fewest_columns = 256, most_columns = 16384;
  if (matrix.rows < fewest_rows || matrix.columns < fewest_columns || matrix.columns > most_columns) return false;
  std::ptrdiff_t zeros = 0;
  for (int i = 0; i < samples; ++i) {
    const float* row = matrix[i * (matrix.rows / samples)];
    zeros += std::count(row, row + matrix.columns, 0.0F);
  }
  return zeros > samples * matrix.columns * 5 / 6;  // About where a sparse product gets ahead.
}

void SparseRows::assign(Floats dense) {
  columns_ = dense.columns;
  starts_.assign(1, 0);
  for (int r = 0; r < dense.rows; ++r) {
    const auto room = static_cast<std::size_t>(starts_.back()) + static_cast<std::size_t>(dense.columns);
    if (elements_.size() < room) elements_.resize(2 * room);
    Element* next = elements_.data() + starts_.back();
    const float* row = dense[r];
    for (int c = 0; c < dense.columns; ++c) {  // Without a branch, which could not be predicted.
      const float value = row[c];
      *next = {c, value};
      next += value != 0 ? 1 : 0;
    }
    starts_.push_back(static_cast<int>(next - elements_.data()));
  }
}

void SparseRows::assign_transposed(const SparseRows& other) {
  const Element* const elements = other.elements_.data();
  columns_ = static_cast<int>(other.starts_.size()) - 1;
  elements_.resize(std::max(elements_.size(), other.elements_.size()));
  starts_.assign(static_cast<std::size_t>(other.columns_) + 1, 0);
  int* const starts = starts_.data();
  for (int e = 0; e < other.starts_.back(); ++e) ++starts[elements[e].column];
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  for (int r = columns_ - 1, e = other.starts_.back() - 1; e >= 0; --e) {
    while (e < other.starts_[static_cast<std::size_t>(r)]) --r;
    elements_[static_cast<std::size_t>(--starts[elements[e].column])] = {r, elements[e].value};
  }
}

void SparseRows::add_product(Floats c, Floats b) const {
  vectorised([=, starts = starts_.data(), elements = elements_.data()] {
    for (int r = 0; r < c.rows; ++r) {
      float* __restrict sums = c[r];
      const Element *e = elements + starts[r], *end = elements + starts[r + 1];
      for (; end - e >= 4; e += 4) {  // Four at a time, to load and store the sums less often.
        const std::array rows{b[e[0].column], b[e[1].column], b[e[2].column], b[e[3].column]};
        const std::array by{e[0].value, e[1].value, e[2].value, e[3].value};
        for (int i = 0; i < c.columns; ++i) {
          sums[i] += by[0] * rows[0][i] + by[1] * rows[1][i] + by[2] * rows[2][i] + by[3] * rows[3][i];
        }
      }
      for (; e != end; ++e) {
        const Element one = *e;
        for (int i = 0; i < c.columns; ++i) sums[i] += one.value * b[one.column][i];
      }
    }
  });
}

void SparseRows::add_sampled_product(Floats c, Floats a, Floats b) const {
  vectorised([=, starts = starts_.data(), elements = elements_.data()] {
    for (int r = 0; r < c.rows; ++r) {
      for (const Element* e = elements + starts[r]; e != elements + starts[r + 1]; ++e) {
        const float *left = a[r], *right = b[e->column];
        float sum = 0;
        for (int i = 0; i < a.columns; ++i) sum += left[i] * right[i];
        c[r][e->column] += sum;
      }
    }
  });
}

}  // namespace seq2seq::cpu
