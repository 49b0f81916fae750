// Lesson 2: each rank takes its own part of every batch.
#include <accel/ddp.hpp>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "course.hpp"

int main(int argc, char** argv) {
  const bool mistake = course::has_flag(argc, argv, "--mistake");
  return accel::launch(argc, argv, [&](auto& group) {
    const auto seed = static_cast<std::uint64_t>(mistake ? 7 + group.rank() : 7);
    const accel::DistributedSampler sampler(group.rank(), group.size(), {.size = 10, .global_batch = 4, .seed = seed});

    std::array<int, 10> uses{};
    for (const auto& step : sampler.epoch(0)) {
      std::vector<std::size_t> mine;
      for (const auto& batch : step) mine = batch.indices();  // This rank has one batch in the step, or none.
      for (const std::size_t sample : mine) ++uses[sample];
      course::show(group, "step " + std::to_string(step.index()), mine);
    }

    group.all_reduce(uses);
    if (!group.is_main()) return;
    std::printf("uses of samples 0 to 9:");
    for (const int count : uses) std::printf(" %d", count);
    std::printf("\n");
  });
}
