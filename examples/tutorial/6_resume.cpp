// Lesson 6: a run is stopped by a signal, and goes on from there with another number of ranks.
#include <accel/ddp.hpp>

#include <csignal>
#include <cstdio>
#include <string_view>

int main(int argc, char** argv) {
  const bool mistake = argc > 1 && std::string_view(argv[1]) == "--mistake";
  return accel::launch(argc, argv, [&](auto& group) {
    float weight = 0;  // It learns the mean of the samples, which are the numbers 0 to 99.
    accel::DataParallel ddp(group, {{"weight", {1}, &weight}}, {.reproducible = true});
    accel::AdamW optimizer(ddp, {.lr = 2});
    const auto global_batch = static_cast<std::size_t>(mistake ? 6 * group.size() : 12);
    const accel::DistributedSampler sampler(
        group, {.size = 100, .global_batch = global_batch, .micro_batch = 2, .fixed_micro_batches = true});
    accel::Checkpoints checkpoints(ddp, optimizer, {.directory = "checkpoints"});

    for (const auto& step : sampler.steps(checkpoints.resume(sampler), 30)) {
      for (const auto& batch : step) {
        const auto pass = ddp.backward_pass(batch);
        for (const std::size_t sample : batch.indices()) *pass.grad(0) += weight - static_cast<float>(sample);
        pass.ready(0);
      }
      ddp.step(optimizer);
      if (step.index() == 9 && group.rank() == 1) (void)std::raise(SIGTERM);  // As a spot interruption would.
      if (checkpoints.after(step).stopping) return;
    }
    if (group.is_main()) std::printf("weight %.9g\n", weight);
  });
}
