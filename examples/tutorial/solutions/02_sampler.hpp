// A solution to exercise 2.
#pragma once

#include <algorithm>
#include <utility>

inline std::pair<int, int> share(int batch, int rank, int ranks) {
  // The first `batch % ranks` ranks take one sample more.
  const auto start = [&](int r) { return r * (batch / ranks) + std::min(r, batch % ranks); };
  return {start(rank), start(rank + 1)};
}
