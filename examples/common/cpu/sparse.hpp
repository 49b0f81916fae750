/// @file
/// Products with a matrix that is mostly zeros. In a trained T5 about 19 of 20 hidden units are zero after the ReLU,
/// and so are their gradients: that makes five of a feed-forward block's six products sparse. Nothing is approximated.
#pragma once

#include <vector>

#include "cpu/floats.hpp"

namespace seq2seq::cpu {

/// Judged from a few rows, and false for a matrix too small to gain.
bool is_sparse(Floats matrix);

/// The elements that are not zero, by row.
class SparseRows {
 public:
  void assign(Floats dense);
  void assign_transposed(const SparseRows& other);

  /// c += this b
  void add_product(Floats c, Floats b) const;

  /// c[r][j] += a[r] . b[j], only where this has an element.
  void add_sampled_product(Floats c, Floats a, Floats b) const;

 private:
  struct Element {
    int column;
    float value;
  };

  int columns_ = 0;
  std::vector<int> starts_;  // Of each row in `elements_`, and of what would follow the last.
  std::vector<Element> elements_;
};

}  // namespace seq2seq::cpu
