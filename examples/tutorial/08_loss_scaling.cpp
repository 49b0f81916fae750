// Lesson 8: fp16 loses small gradients unless the loss is scaled up first. The best weight is 1.
#include <accel/ddp.hpp>

#include <cstdio>

#include "course.hpp"

int main(int argc, char** argv) {
  const bool mistake = course::has_flag(argc, argv, "--mistake");
  return accel::launch(argc, argv, [&](auto& group) {
    float weight = 0;
    // Real runs wait for some 2,000 good steps before they double the scale.
    const auto scaler = mistake ? accel::LossScaler::off() : accel::LossScaler::dynamic({.interval = 3});
    accel::DataParallel ddp(group, {{.name = "weight", .shape = {1}, .data = &weight}}, {.scaler = scaler});
    // Adam moves a weight by about `lr` in a step, however small its gradient, as long as that is well above epsilon.
    accel::AdamW optimizer(ddp, {.lr = 0.1, .epsilon = 1e-12, .weight_decay = 0});

    for (int step = 0; step < 7; ++step) {
      const bool outlier = !mistake && step == 2 && group.rank() == group.size() - 1;
      const float gradient = (outlier ? 5.0F : 1e-8F) * (weight - 1);

      const auto pass = ddp.backward_pass();
      const accel::half as_computed(gradient * *pass.loss_scale());  // What a backward pass in fp16 would give.
      *pass.grad(0) += static_cast<float>(as_computed);
      pass.ready(0);
      ddp.step(optimizer);  // Sums, divides the scale out, and skips the update if a gradient is not finite.

      const accel::StepStatus& status = ddp.status();
      if (group.is_main()) {
        std::printf("step %d: scale %5.0f, weight %.2f%s\n", step, status.scale, weight,
                    status.verdict == accel::Verdict::overflow ? " (overflow: skipped on every rank)" : "");
      }
    }
  });
}
