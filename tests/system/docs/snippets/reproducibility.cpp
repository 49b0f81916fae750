// The code of docs/reproducibility.md.
#include <accel/ddp.hpp>

#include <cstddef>
#include <span>
#include <vector>

namespace reproducibility {

void turn_on(accel::ProcessGroup<accel::Shm>& group, const std::vector<accel::Parameter>& parameters) {
  accel::DataParallel ddp(group, parameters, {.reproducible = true});
  const accel::DistributedSampler sampler(
      group, {.size = 60000, .global_batch = 256, .micro_batch = 32, .fixed_micro_batches = true});
}

void dropout(const accel::DistributedSampler::Step& step, std::size_t sample, std::size_t layer, std::span<float> x) {
  const accel::KeyedRandom random({.seed = 1, .epoch = step.epoch(), .sample = sample, .site = layer});
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = random.uniform(i) < 0.1F ? 0 : x[i] / 0.9F;
}

}  // namespace reproducibility
