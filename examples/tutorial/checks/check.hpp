// What the checks share. Each includes its exercise from exercises/ or solutions/, as the Makefile chooses.
#pragma once

#include <accel/ddp.hpp>

#include <cmath>
#include <cstdio>
#include <exception>
#include <initializer_list>
#include <sstream>
#include <stdexcept>

namespace check {

/// Fails with these words, unless `holds`.
void expect(bool holds, const auto&... words) {
  if (holds) return;
  std::ostringstream text;
  (text << ... << words);
  throw std::runtime_error(text.str());
}

void expect_near(double got, double wanted, const auto&... what) {
  expect(std::abs(got - wanted) <= 1e-5 * std::abs(wanted) + 1e-12, what..., " is ", got, ", and should be ", wanted);
}

/// Runs `body(group)` with threads as ranks, once for each count. The timeout ends a deadlock.
void on_ranks(std::initializer_list<int> counts, const auto& body) {
  for (const int ranks : counts) {
    try {
      accel::launch_threads(ranks, body, {.timeout = 20});
    } catch (const std::exception& error) {
      expect(false, "on ", ranks, " rank(s), ", error.what());
    }
  }
}

/// Returns the status for `main`.
int run(const auto& body) {
  try {
    body();
  } catch (const std::exception& error) {
    std::printf("Not yet: %s\n", error.what());
    return 1;
  }
  std::printf("Passed.\n");
  return 0;
}

}  // namespace check
