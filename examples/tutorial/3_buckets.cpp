// Lesson 3: gradients leave in buckets while the backward pass goes on. The model fits y = 3x - 1.
#include <accel/ddp.hpp>

#include <cstdio>
#include <string_view>

int main(int argc, char** argv) {
  const bool mistake = argc > 1 && std::string_view(argv[1]) == "--mistake";
  return accel::launch(argc, argv, [&](auto& group) {
    float slope = 0;
    float bias = 0;
    enum : std::size_t { slope_id, bias_id };
    // A bucket for each parameter. Real ones hold megabytes, as every message has a fixed cost.
    accel::DataParallel ddp(group, {{"slope", {1}, &slope}, {"bias", {1}, &bias}}, {.buckets = {.bytes = 4}});
    accel::Sgd optimizer(ddp, {.lr = 0.2});
    const accel::DistributedSampler sampler(group, {.size = 64, .global_batch = 16});

    const auto input = [](std::size_t sample) { return static_cast<float>(sample) / 32 - 1; };
    const auto error = [&](float x) { return slope * x + bias - (3 * x - 1); };

    for (const auto& step : sampler.steps(0, 60)) {
      for (const auto& batch : step) {
        const auto pass = ddp.backward_pass(batch);
        for (const std::size_t sample : batch.indices()) {
          *pass.grad(bias_id) += error(input(sample));
          if (mistake) pass.ready(bias_id);
        }
        pass.ready(bias_id);  // Its bucket can leave now, before the slope's gradient exists.
        for (const std::size_t sample : batch.indices()) *pass.grad(slope_id) += error(input(sample)) * input(sample);
        pass.ready(slope_id);
      }
      ddp.step(optimizer);  // Divides the sums by the 16 samples of all ranks, and updates.
      if (group.is_main() && step.index() % 20 == 19) {
        std::printf("step %zu: y = %.2f x %+.2f\n", step.index(), slope, bias);
      }
    }
  });
}
