// Exercise 2. Edit this file, and run `make check2`.
#pragma once

#include <algorithm>
#include <utility>

/// Returns the position of this rank's first sample in a global batch, and the position after its last.
inline std::pair<int, int> share(int batch, int rank, int ranks) {
  const int each = batch / ranks;  // What becomes of the remainder?
  return {rank * each, (rank + 1) * each};
}
