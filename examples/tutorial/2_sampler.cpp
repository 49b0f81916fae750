// Lesson 2: each rank takes its own part of every batch.
#include <accel/ddp.hpp>

#include <cstdio>
#include <string_view>
#include <vector>

int main(int argc, char** argv) {
  const bool mistake = argc > 1 && std::string_view(argv[1]) == "--mistake";
  return accel::launch(argc, argv, [&](auto& group) {
    const auto seed = static_cast<unsigned>(mistake ? group.rank() : 7);
    const accel::DistributedSampler sampler(group, {.size = 10, .global_batch = 4, .seed = seed});

    for (const auto& step : sampler.epoch(0)) {
      std::vector<std::size_t> mine;
      for (const auto& batch : step) mine = batch.indices();  // Without a micro_batch there is one, or none.

      const auto everyone = group.gather(mine);
      if (!group.is_main()) continue;
      std::printf("step %zu:", step.index());
      for (const auto& theirs : everyone) {
        std::printf(" [");
        for (const std::size_t sample : theirs) std::printf(" %zu", sample);
        std::printf(" ]");
      }
      std::printf("\n");
    }
  });
}
