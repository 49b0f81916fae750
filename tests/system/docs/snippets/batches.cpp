// The code of docs/batches.md.
#include <accel/ddp.hpp>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace batches {

void by_tokens(accel::ProcessGroup<accel::Shm>& group, const std::vector<std::vector<std::int32_t>>& sentences) {
  accel::TokenBudget budget{.step = 8192, .pass = 2048};
  for (const auto& sentence : sentences) budget.lengths.push_back(sentence.size());
  const accel::DistributedSampler sampler(group, {.seed = 1}, budget);

  accel::Buffer<std::int32_t, accel::Cpu> on_device(group.device(), budget.pass);  // On a GPU, accel::Cuda.
  accel::Uploader uploader(group);
  std::vector<std::int32_t> tokens;
  for (const auto& batch : sampler.step(0)) {
    tokens.clear();
    for (const std::size_t i : batch.indices()) tokens.insert(tokens.end(), sentences[i].begin(), sentences[i].end());
    uploader.copy(tokens, on_device);
  }
}

}  // namespace batches
