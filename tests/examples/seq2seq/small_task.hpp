/// @file
/// A few pairs of uneven lengths, and a model just large enough to have several heads and layers.
#pragma once

#include <cmath>
#include <cstddef>
#include <vector>

#include "model/model.hpp"

namespace seq2seq::test {

inline constexpr Shape small_shape{
    .source_tokens = 9, .target_tokens = 11, .positions = 8, .width = 64, .hidden = 40, .layers = 2};

inline Pairs small_pairs() {
  Pairs pairs;
  for (const Tokens& source : {Tokens{3, 4, 5, 3}, {6}, {8, 7, 7, 4, 5, 6, 3, 8}, {5, 5}, {7, 3, 6}}) {
    pairs.sources.push_back(source);
  }
  for (const Tokens& target : {Tokens{4, 10}, {3, 5, 6, 7, 8, 9, 4}, {9}, {6, 6, 3}, {10, 8, 7, 5}}) {
    pairs.targets.push_back(target);
  }
  return pairs;
}

inline ModelOptions small_options(accel::DataType precision = accel::DataType::f32, float dropout = 0) {
  return {
      .shape = small_shape, .precision = precision, .dropout = dropout, .seed = 1, .max_rows = 40, .max_generated = 5};
}

/// The L2 distance from `expected`, as a share of its L2 norm.
inline double relative_error(const std::vector<float>& actual, const std::vector<float>& expected) {
  double error = 0, norm = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(actual.at(i) - expected[i], 2);
    norm += std::pow(expected[i], 2);
  }
  return std::sqrt(error / norm);
}

}  // namespace seq2seq::test
