// Linked twice: with the test double, and with the real libraries.

#include <doctest/doctest.h>

#include "cuda/operations.hpp"
#include "short_run.hpp"

namespace seq2seq::test {
namespace {

TEST_CASE("CUDA finds the CPU's losses and gradients step after step, and generates and gathers its text") {
  using accel::DataType;
  const int ranks = std::min(accel::Nccl::census().devices, 2);
  // In 16 bits the GPU rounds a product before it adds the bias, and the CPU only after.
  for (const auto& [precision, tolerance] :
       {std::pair{DataType::f32, 1e-4}, {DataType::f16, 0.05}, {DataType::bf16, 0.2}}) {
    const DataType type = precision;
    CAPTURE(name_of(type));
    if (type == DataType::bf16 && accel::Cuda(0).properties().major < 8) {
      MESSAGE("skipped: this GPU has no bf16");
      continue;
    }
    const ShortRun cpu = short_run<accel::Shm>(2, 3, type), gpu = short_run<accel::Nccl>(ranks, 3, type);
    for (std::size_t step = 0; step < 3; ++step) {
      CAPTURE(step);
      CHECK(gpu.losses.at(step) == doctest::Approx(cpu.losses.at(step)).epsilon(tolerance / 20));
      for (std::size_t tensor = 0; tensor < cpu.gradients.at(step).size(); ++tensor) {
        CAPTURE(tensor);
        CHECK(relative_error(gpu.gradients.at(step).at(tensor), cpu.gradients[step][tensor]) < tolerance);
      }
    }
    CHECK(gpu.generated == cpu.generated);
  }
}

}  // namespace
}  // namespace seq2seq::test
