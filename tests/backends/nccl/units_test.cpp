// What the levels of sharding ask of CUDA, by the double's counters.
#include <doctest/doctest.h>

#include <cstdint>
#include <cstdio>

#include "backend_under_test.hpp"
#include "cuda_double.hpp"
#include "unit_trainer.hpp"

namespace test::unit_costs {

using accel::Sharding;

TEST_CASE("a steady step over units allocates nothing, and the host waits only for a ballot in each direction") {
  for (const Sharding level : {Sharding::optimizer, Sharding::gradients, Sharding::weights}) {
    run_ranks(2, [&](Group& group) {
      UnitTrainer trainer(group, 5, 8, level);
      for (int step = -3; step < 4; ++step) {
        if (step == 0) cuda_double::reset_counters();
        cuda_double::next_step();
        trainer.step();
      }
      const auto counters = cuda_double::counters();
      CHECK(counters.allocations == 0);
      CHECK(counters.youngest_wait == (level == Sharding::optimizer ? 2 : 0));
      // The ballots, the gathers and reductions, and the norm and the record.
      CHECK(counters.collectives == 4 * (level == Sharding::weights ? 2 + 13 + 2 : 1 + 10 + 2));
    });
  }
}

TEST_CASE("after a sharded update, the first unit waits for its own gather alone") {
  constexpr std::int64_t layers = 12;
  run_ranks(2, [](Group& group) {
    UnitTrainer<Backend, accel::bfloat16> trainer(group, layers, 128, Sharding::optimizer);
    trainer.passes();
    trainer.ddp.finish();
    cuda_double::reset_counters();
    trainer.ddp.apply(trainer.optimizer);
    trainer.forward(0);
    CHECK(cuda_double::counters().critical_path <= layers + 4);  // The updates, with the gathers beside them.
    trainer.forward(layers - 1);
    CHECK(cuda_double::counters().critical_path >= 3 * layers);  // Each gather packs, sends and unpacks.
  });
}

#ifndef ACCEL_TESTS_SANITIZED  // It would take minutes.
TEST_CASE("the step benchmark's model in bf16 takes 1/8 of its float weights on each of 8 GPUs") {
  constexpr std::size_t width = 724;
  for (const Sharding level : {Sharding::optimizer, Sharding::weights}) {
    run_ranks(8, [&](Group& group) {
      const UnitTrainer<Backend, accel::bfloat16> trainer(group, 48, width, level);
      std::size_t free = 0;
      std::size_t total = 0;
      accel::cuda::check(cudaMemGetInfo(&free, &total), "asking how much memory is used");
      const double used = group.all_reduce(static_cast<double>(total - free), accel::ReduceOp::max);
      const double bytes_a_weight = used / static_cast<double>(48 * width * (width + 1));
      if (group.is_main()) std::printf("%.3f bytes a weight\n", bytes_a_weight);
      CHECK(bytes_a_weight <= (level == Sharding::weights ? 2.2 : 5.7));
    });
  }
}
#endif

}  // namespace test::unit_costs
