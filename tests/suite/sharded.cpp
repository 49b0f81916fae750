// The sharded optimizer step.
#include "toy_run.hpp"

namespace test {

TEST_CASE("a sharded run trains like a plain one, with clipping and loss scaling") {
  ToyOptions options{.ddp = {.scaler = accel::LossScaler::dynamic(), .clip_norm = 50, .buckets = {.bytes = 70000}}};
  const Floats expected = train_toy(1, options, 3);
  options.ddp.sharded = true;
  for (const int ranks : rank_counts()) {
    CAPTURE(ranks);
    check_close(train_toy(ranks, options, 3), expected, 1e-5F);
  }
  options.ddp.buckets.wire_type = accel::DataType::bf16;
  check_close(train_toy(2, options, 3), expected, 1e-2F);
}

TEST_CASE("shards cover each trained element once, and each is 1/N of the whole") {
  const Indices sizes{100'003, 7, 0, 8192, 250'001, 33, 61'000, 5000};
  for (const std::size_t bytes : {std::size_t{4096}, std::size_t{100'000}, std::size_t{25} << 20U}) {
    run_ranks(3, [&](Group& group) {
      Model model = Model::zeros(group, sizes);
      model.parameters.back().frozen = true;
      const Ddp ddp(group, model.parameters, {.buckets = {.bytes = bytes}, .sharded = true, .check_replicas_every = 0});
      std::size_t state_end = 0;
      for (const accel::Slice& slice : ddp.shard().slices) {
        CHECK(slice.state >= std::exchange(state_end, slice.state + slice.count));
      }
      CHECK(state_end <= ddp.shard().state_size);
      CHECK(ddp.shard().state_size <= 419'236 / 3 + 8192);

      std::vector<std::array<std::size_t, 3>> all;
      for (const auto& theirs : group.gather(ddp.shard().slices)) {
        for (const accel::Slice& slice : theirs) all.push_back({slice.parameter, slice.offset, slice.count});
      }
      std::sort(all.begin(), all.end());
      Indices covered(sizes.size());
      for (const auto& [p, offset, count] : all) CHECK(std::exchange(covered[p], offset + count) == offset);
      CHECK(covered == Indices{100'003, 7, 0, 8192, 250'001, 33, 61'000, 0});
    });
  }
}

TEST_CASE("a user's optimizer updates its shard, and all ranks get all weights and working copies") {
  on_every_rank_count([](Group& group) {
    Model model = Model::zeros(group, {20'000, 3});
    DeviceBuffer<accel::bfloat16> copy(group.device(), 20'000);
    model.parameters[0].working_copy = copy.data();
    Ddp ddp(group, model.parameters, {.sharded = true});
    const std::vector gradients{pattern(20'000, {}), pattern(3, {.seed = 1})};
    for (int step = 0; step < 3; ++step) {
      model.backward(ddp.backward_pass(), gradients);
      if (step == 1) ddp.request_skip();
      ddp.step([&] {
        for (const accel::Slice& slice : ddp.shard().slices) {
          float* weights = model.data(slice.parameter) + slice.offset;
          const Floats gradient = read(group, ddp.grad(slice.parameter) + slice.offset, slice.count);
          write(group, weights, plus(read(group, weights, slice.count), gradient));
        }
      });
    }
    check_close(model.weights(0), times(gradients[0], 2));
    check_close(model.weights(1), times(gradients[1], 2));
    check_close(read(group, copy.data(), copy.size()), times(gradients[0], 2));
  });
}

TEST_CASE("an overflow in one shard skips the step in all, with f16 gradients and working copies") {
  run_ranks(3, [](Group& group) {
    Model model = Model::zeros(group, {25'000});
    DeviceBuffer<accel::half> copy(group.device(), 25'000);
    model.parameters[0].working_copy = copy.data();
    Ddp ddp(group, model.parameters,
            {.scaler = accel::LossScaler::dynamic({.start = 16384}),
             .buckets = {.gradient_type = accel::DataType::f16},
             .sharded = true});
    accel::Sgd sgd(ddp, {.lr = 1});
    for (const bool overflows : {true, false}) {
      Floats gradient(25'000, 3);  // Three ranks' sum does not fit in f16.
      if (overflows && group.is_main()) gradient.back() = infinity;
      model.backward<accel::half>(ddp.backward_pass(), {gradient});
      ddp.step(sgd);
      CHECK(ddp.status().finite != overflows);
    }
    check_close(model.weights(), Floats(25'000, -3), 2e-3F);
    check_close(read(group, copy.data(), copy.size()), Floats(25'000, -3), 2e-3F);
  });
}

}  // namespace test
