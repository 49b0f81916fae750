// Exercise 7. Edit this file, and run `make check7`.
#pragma once

#include <array>
#include <vector>

/// Each micro-batch is the gradients of its tokens. Returns the mean over all tokens of all ranks.
/// `sum_over_ranks(numbers)` is an allreduce in place.
inline double step_gradient(const std::vector<std::vector<double>>& micro_batches, const auto& sum_over_ranks) {
  double gradient = 0;
  for (const std::vector<double>& tokens : micro_batches) {
    std::array<double, 2> totals{0, static_cast<double>(tokens.size())};
    for (const double token : tokens) totals[0] += token;
    sum_over_ranks(totals);
    gradient += totals[0] / totals[1] / static_cast<double>(micro_batches.size());
  }
  return gradient;
}
