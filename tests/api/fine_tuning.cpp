// The names for fine-tuning, as a released program may have used them. Add to this file, and never change what is in
// it.
#include <accel/ddp.hpp>

#include <doctest/doctest.h>

#include <cstddef>
#include <vector>

#include "../support/scratch.hpp"

TEST_CASE("rates, several optimizers, phases and a function for each status") {
  const test::Scratch folder;
  accel::launch_threads<accel::Shm>(1, [&](accel::ProcessGroup<accel::Shm>& group) {
    std::vector<float> weights(4);
    std::vector<accel::Parameter> parameters{{"matrix", {1, 1}, &weights[0]},
                                             {"bias", {1}, &weights[1]},
                                             {.name = "gain", .shape = {1}, .data = &weights[2], .lr_scale = 0.5F},
                                             {.name = "base", .shape = {1}, .data = &weights[3], .frozen = true}};
    parameters[1].lr_scale = 0.1F;
    accel::DataParallel ddp(group, parameters, {.skip_unused = true});
    const std::vector<std::size_t> vectors{1};
    accel::AdamW adamw(ddp, {.lr = 3e-4, .parameters = vectors});
    const auto muon = [&] {
      const float* gradient = ddp.grad(0);
      weights[0] -= *gradient;
    };
    accel::Sgd sgd(ddp, {.lr = 1, .parameters = {2}});
    accel::Checkpoints checkpoints(ddp, adamw, {.directory = folder.path(), .frozen_weights = false});
    checkpoints.add(sgd);
    accel::DistributedSampler sampler(group, {.size = 4, .global_batch = 2});
    CHECK(checkpoints.resume_with_new(sampler) == 0);

    std::size_t heard = 0;
    ddp.on_status([&](const accel::StepStatus& status) { heard = status.step + 1; });
    const auto backward = [&] {
      const auto pass = ddp.backward_pass();
      for (std::size_t p = 3; p-- > 0;) {
        *pass.grad(p) += 1;
        pass.ready(p);
      }
    };
    ddp.freeze({2});
    CHECK(ddp.is_frozen(2));
    backward();
    ddp.step(adamw, muon);
    ddp.unfreeze({2});
    adamw.set_lr_scale(adamw.lr_scale() / 2);
    backward();
    ddp.finish();
    ddp.apply(adamw, sgd, muon);
    ddp.settle();
    CHECK((heard == 2 && weights[0] == -2 && weights[2] == -0.5F));
  });
}
