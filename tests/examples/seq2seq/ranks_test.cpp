#include <doctest/doctest.h>

#include "short_run.hpp"

namespace seq2seq::test {
namespace {

TEST_CASE("1 to 4 ranks find the same first gradient") {
  const ShortRun alone = short_run<accel::Shm>(Family::t5, 1, 1, accel::DataType::f32);
  for (const int ranks : {2, 3, 4}) {
    CAPTURE(ranks);
    const ShortRun run = short_run<accel::Shm>(Family::t5, ranks, 1, accel::DataType::f32);
    for (std::size_t tensor = 0; tensor < alone.gradients.at(0).size(); ++tensor) {
      CHECK(relative_error(run.gradients.at(0).at(tensor), alone.gradients[0][tensor]) < 1e-5);
    }
    CHECK(run.losses.at(0) == doctest::Approx(alone.losses.at(0)).epsilon(1e-6));
  }
}

}  // namespace
}  // namespace seq2seq::test
