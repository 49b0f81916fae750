// The check of exercise 8.
#include "08_loss_scaling.hpp"

#include <array>

#include "check.hpp"

int main() {
  return check::run([] {
    check::on_ranks({3, 1, 8}, [](auto& group) {
      constexpr std::array<float, 10> scales{1024, 1024, 1024, 512, 512, 512, 1024, 1024, 1024, 2048};
      Scaler scaler;
      for (std::size_t step = 0; step < scales.size(); ++step) {
        check::expect_near(scaler.scale, scales[step], "the scale of step ", step);
        const float gradient = step == 2 && group.is_main() ? 100.0F : static_cast<float>(group.rank() + 1);
        const auto mean = scaler.step(group, accel::half(gradient * scaler.scale));
        if (step == 2) {
          check::expect(!mean, "rank 0 overflows in step 2, but rank ", group.rank(), " does not skip that step");
        } else {
          check::expect_near(mean.value_or(0), (group.size() + 1) / 2.0, "the gradient of step ", step);
        }
      }
      const float sign = group.is_main() ? 1.0F : -1.0F;
      check::expect(!scaler.step(group, accel::half(sign * 100 * scaler.scale)),
                    "the ranks overflow with different signs, but the step is not skipped");
    });
  });
}
