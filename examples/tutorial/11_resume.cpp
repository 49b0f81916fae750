// Lesson 11: a run is stopped (--stop) or loses a rank (--kill), and still ends with the same weight.
#include <accel/ddp.hpp>

#include <csignal>
#include <cstdio>

#include "course.hpp"

int main(int argc, char** argv) {
  const bool mistake = course::has_flag(argc, argv, "--mistake");
  const bool stop = course::has_flag(argc, argv, "--stop");
  const bool kill = course::has_flag(argc, argv, "--kill");
  return accel::launch(argc, argv, [&](auto& group) {
    float weight = 0;  // It moves towards the mean of the samples, which are the numbers 0 to 99.
    accel::DataParallel ddp(group, {{.name = "weight", .shape = {1}, .data = &weight}}, {.reproducible = true});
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

      const bool unlucky = step.index() == 9 && group.rank() == group.size() - 1;
      if (stop && unlucky) (void)std::raise(SIGTERM);  // As a scheduler would, when it wants the machine back.
      if (checkpoints.after(step).stopping) return;
      if (kill) group.barrier();                       // Only so that every run of the lesson fails at the same place.
      if (kill && unlucky) (void)std::raise(SIGKILL);  // No process can catch this one.
    }
    if (group.is_main()) std::printf("weight %.9g\n", weight);
  });
}
