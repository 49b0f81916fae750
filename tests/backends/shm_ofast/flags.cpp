#include <suite/training.hpp>

namespace test::flags {

static_assert(__FINITE_MATH_ONLY__, "these tests mean nothing without -Ofast");

TEST_CASE("settings that are not finite are refused under -Ofast too") {
  for (const float bad : {infinity, not_a_number}) {
    CHECK_THROWS_AS(accel::LossScaler::fixed(bad), accel::UsageError);
    CHECK_THROWS_AS(accel::LossScaler::dynamic({.growth = bad}), accel::UsageError);
    CHECK_THROWS_AS(accel::Schedule{bad}, accel::UsageError);
  }
}

}  // namespace test::flags
