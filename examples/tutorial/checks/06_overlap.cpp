// The check of exercise 6.
#include "06_overlap.hpp"

#include <cstdio>
#include <vector>

#include "check.hpp"

int main() {
  return check::run([] {
    check::expect_near(finish_time({5}, {2}), 7, "the time for one bucket");
    check::expect_near(finish_time({3, 3, 3}, {1, 1, 1}), 10, "with a fast link, the time");
    check::expect_near(finish_time({1, 1, 1}, {3, 3, 3}), 10, "with a slow link, the time");
    check::expect_near(finish_time({1, 6, 1, 1}, {2, 4, 1, 1}), 13, "with uneven buckets, the time");
    check::expect_near(finish_time({1, 1, 5}, {4, 1, 1}), 8, "with a bucket that has to queue, the time");

    // The backward pass takes 100 ms. The gradients need 80 ms of bandwidth, and each allreduce 0.5 ms of latency.
    for (const std::size_t buckets : {1U, 4U, 16U, 64U, 256U}) {
      const auto k = static_cast<double>(buckets);
      const double ms = finish_time(std::vector(buckets, 100 / k), std::vector(buckets, 0.5 + 80 / k));
      std::printf("%zu bucket(s): %.1f ms\n", buckets, ms);
    }
  });
}
