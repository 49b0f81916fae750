// Lesson 4: fp16 loses small gradients unless the loss is scaled up first. The best weight is 1.
#include <accel/ddp.hpp>

#include <cstdio>
#include <string_view>

int main(int argc, char** argv) {
  const bool mistake = argc > 1 && std::string_view(argv[1]) == "--mistake";
  return accel::launch(argc, argv, [&](auto& group) {
    float weight = 0;
    const auto scaler = mistake ? accel::LossScaler::off() : accel::LossScaler::dynamic();
    accel::DataParallel ddp(group, {{"weight", {1}, &weight}}, {.scaler = scaler});
    accel::Sgd optimizer(ddp, {.lr = 0.5e8});

    for (int step = 0; step < 6; ++step) {
      const auto pass = ddp.backward_pass();
      const bool outlier = step == 2 && group.rank() == group.size() - 1 && !mistake;
      const float gradient = (outlier ? 5.0F : 1e-8F) * (weight - 1);
      const accel::half as_computed(gradient * *pass.loss_scale());  // What a backward pass in fp16 would give.
      *pass.grad(0) += static_cast<float>(as_computed);
      pass.ready(0);
      ddp.step(optimizer);

      const accel::StepStatus& status = ddp.status();
      if (group.is_main()) {
        std::printf("step %d: scale %5.0f, weight %.2f%s\n", step, status.scale, weight,
                    status.verdict == accel::Verdict::overflow ? " (overflow: skipped on every rank)" : "");
      }
    }
  });
}
