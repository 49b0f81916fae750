// The program that docs/getting-started.md builds up.
#include <accel/ddp.hpp>

#include <cstddef>
#include <cstdio>

int main(int argc, char** argv) {
  return accel::launch(argc, argv, [](auto& group) {
    const accel::DistributedSampler sampler(group, {.size = 100, .global_batch = 20});

    float weight = 0;
    accel::DataParallel ddp(group, {{.name = "weight", .shape = {1}, .data = &weight}});

    const auto add_gradient = [&](const auto& batch) {
      const auto pass = ddp.backward_pass(batch);
      float* gradient = pass.grad(0);
      for (const std::size_t sample : batch.indices()) {
        const float x = static_cast<float>(sample) / 100;
        const float error = weight * x - 3 * x;
        *gradient += 2 * error * x;  // The derivative of the squared error.
      }
      pass.ready(0);
    };

    accel::Sgd optimizer(ddp, {.lr = 0.5});
    for (const auto& step : sampler.steps(0, 15)) {
      for (const auto& batch : step) add_gradient(batch);
      ddp.step(optimizer);
    }
    std::printf("rank %d: weight %.4f\n", group.rank(), weight);
  });
}
