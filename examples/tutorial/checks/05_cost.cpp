// The check of exercise 5.
#include "05_cost.hpp"

#include "check.hpp"

int main() {
  return check::run([] {
    check::expect_near(doubling_seconds(2, 1e6, 1e-5, 1e9), 1.01e-3, "the time for 1 MB on 2 ranks");
    check::expect_near(doubling_seconds(8, 1e6, 1e-5, 1e9), 3.03e-3, "the time for 1 MB on 8 ranks");
    check::expect_near(doubling_seconds(1024, 4, 2e-6, 4e9), 2.001e-5, "the time for 4 bytes on 1024 ranks");
    for (const int ranks : {4, 8, 1024}) {
      const double bytes = crossover_bytes(ranks, 1e-5, 1e10);
      const double ring = 2 * (ranks - 1) * (1e-5 + bytes / ranks / 1e10);
      check::expect_near(doubling_seconds(ranks, bytes, 1e-5, 1e10) / ring, 1, "at your crossover for ", ranks,
                         " ranks, doubling's time over the ring's");
    }
  });
}
