// Linked twice: with the test double, and with the real libraries.

#include <doctest/doctest.h>

#include "cuda/operations.hpp"
#include "cuda/runner.hpp"
#include "short_run.hpp"

namespace seq2seq::test {
namespace {

using accel::DataType;

/// Over several steps, CUDA finds the CPU's losses and gradients. Then it generates and gathers the same text.
void compare_with_cpu(DataType precision, double tolerance) {
  constexpr std::size_t steps = 3;
  const ShortRun cpu = short_run<accel::Shm>(2, steps, precision);
  const ShortRun gpu = short_run<accel::Nccl>(std::min(::test::visible_gpus(), 2), steps, precision);
  for (std::size_t step = 0; step < steps; ++step) {
    CAPTURE(step);
    CHECK(relative_error({static_cast<float>(gpu.losses.at(step))}, {static_cast<float>(cpu.losses.at(step))}) < tolerance / 20);
    double worst=0;
    for (std::size_t tensor = 0; tensor < cpu.gradients.at(step).size(); ++tensor) {
      CAPTURE(tensor);
      CHECK(relative_error(gpu.gradients.at(step).at(tensor), cpu.gradients[step][tensor]) < tolerance);
      worst=std::max(worst,relative_error(gpu.gradients.at(step).at(tensor), cpu.gradients[step][tensor]));
    }
    std::printf("worst %s %g loss %g %g\n",name_of(precision).data(),worst,gpu.losses[step],cpu.losses[step]);
  }
  CHECK(gpu.generated.size() == small_pairs().size());
  CHECK(gpu.generated == cpu.generated);
}

TEST_CASE("seq2seq on CUDA matches the CPU in fp32") { compare_with_cpu(DataType::f32, 1e-4); }

// In 16 bits the GPU rounds a product before it adds the bias, and the CPU only after.
TEST_CASE("seq2seq on CUDA matches the CPU in fp16") { compare_with_cpu(DataType::f16, 0.05); }

TEST_CASE("seq2seq on CUDA matches the CPU in bf16") {
  if (accel::Cuda(0).properties().major < 8) ::test::skip_rest("because this GPU has no bf16");
  compare_with_cpu(DataType::bf16, 0.2);
}

}  // namespace
}  // namespace seq2seq::test
