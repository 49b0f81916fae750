// The names for sharding, as a released program may have used them. Add to this file, and never change what is in it.
#include <accel/ddp.hpp>

#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <vector>

TEST_CASE("levels, units, weights that accel holds, and whole tensors") {
  using accel::Sharding;
  for (const Sharding level : {Sharding::none, Sharding::optimizer, Sharding::gradients, Sharding::weights}) {
    accel::launch_threads<accel::Shm>(2, [&](accel::ProcessGroup<accel::Shm>& group) {
      const auto ones = [](std::size_t /*offset*/, std::span<float> values) { std::ranges::fill(values, 1.0F); };
      const std::vector<accel::Parameter> parameters{
          {.name = "matrix", .shape = {2, 2}, .working_type = accel::DataType::bf16, .initial = ones},
          {.name = "gain", .shape = {1}, .working_type = accel::DataType::f32},
          {.name = "same gain", .shape = {1}, .working_type = accel::DataType::f32, .tied_to = 1}};
      const std::vector<accel::Unit> units{{"first", {0}}, {.name = "second", .parameters = {1, 2}}};
      accel::DataParallel ddp(group, parameters, {.sharding = level, .units = units, .whole_tensors = true});

      const auto pass = ddp.backward_pass();
      {
        const accel::UnitScope scope = pass.use(1);
        *pass.grad(2) += 1 + *ddp.weights(1);
        pass.ready(2);
        pass.ready(1);
      }
      ddp.step([&] {
        for (const accel::Slice& slice : ddp.shard().slices) {
          const float* gradient = ddp.shard_grad(slice);
          float* weights = ddp.shard_weights<float>(slice);
          for (std::size_t i = 0; i < slice.count; ++i) weights[i] -= gradient[i];
        }
      });

      std::optional<accel::UnitScope> scope = ddp.use(0);
      CHECK(static_cast<float>(ddp.weights<accel::bfloat16>(0)[3]) == 1);
      scope.reset();
      scope = ddp.use(1);
      CHECK(*ddp.weights(2) == -1);
    });
  }
}
