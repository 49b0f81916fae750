// A solution to exercise 7.
#pragma once

#include <array>
#include <vector>

inline double step_gradient(const std::vector<std::vector<double>>& micro_batches, const auto& sum_over_ranks) {
  std::array<double, 2> totals{};
  for (const std::vector<double>& tokens : micro_batches) {
    for (const double token : tokens) totals[0] += token;
    totals[1] += static_cast<double>(tokens.size());
  }
  sum_over_ranks(totals);  // Outside the loop, so even a rank with no micro-batch makes this call.
  return totals[0] / totals[1];
}
