// Lesson 7: one step in several passes. Its gradient must not depend on how the batch was cut.
#include <accel/ddp.hpp>

#include <array>
#include <cstdio>

#include "course.hpp"

int main(int argc, char** argv) {
  const bool mistake = course::has_flag(argc, argv, "--mistake");
  return accel::launch(argc, argv, [&](auto& group) {
    // Eight sentences of 40 tokens in all. Each token of the long one has the gradient 3, and each other token 1.
    constexpr std::array<float, 8> tokens{2, 4, 1, 3, 20, 5, 2, 3};
    constexpr std::array<float, 8> token_gradient{1, 1, 1, 1, 3, 1, 1, 1};

    float weight = 0;
    accel::DataParallel ddp(group, {{.name = "weight", .shape = {1}, .data = &weight}});
    accel::Sgd optimizer(ddp, {.lr = 1});

    for (const std::size_t micro_batch : {8U, 2U, 1U}) {
      const accel::DistributedSampler sampler(
          group, {.size = 8, .global_batch = 8, .micro_batch = micro_batch, .shuffle = false});
      int passes = 0;
      for (const auto& batch : sampler.step(0)) {
        float sum = 0;
        float count = 0;
        for (const std::size_t sentence : batch.indices()) {
          sum += tokens[sentence] * token_gradient[sentence];
          count += tokens[sentence];
        }
        const auto pass = ddp.backward_pass(batch);
        *pass.grad(0) += mistake ? sum / count : sum;
        pass.count(mistake ? 1 : count);
        pass.ready(0);  // Only the step's last pass sends anything.
        ++passes;
      }
      ddp.step(optimizer);  // Divides by the counts of all passes of all ranks.

      const double gradient = ddp.status().norm;
      if (group.is_main())
        std::printf("micro-batch %zu: %d pass(es) on rank 0, gradient %.3f\n", micro_batch, passes, gradient);
    }
  });
}
