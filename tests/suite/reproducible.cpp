// Reproducible mode, and the check that replicas stay equal.
#include "toy_run.hpp"

namespace test {

TEST_CASE("in reproducible mode neither the rank count, the buckets nor sharding changes a bit") {
  const auto train = [](int ranks, std::size_t bytes, bool sharded, bool reproducible = true) {
    return train_toy(ranks,
                     {.ddp = {.scaler = accel::LossScaler::dynamic({.start = 48, .interval = 2}),
                              .clip_norm = 50,
                              .buckets = {.bytes = bytes},
                              .sharded = sharded,
                              .reproducible = reproducible},
                      .sizes = {8197, 1, 0, 300}},
                     4);
  };
  const Floats expected = train(1, 25 << 20, false);
  for (const int ranks : {2, 3, 4, 8}) {
    CAPTURE(ranks);
    CHECK(train(ranks, ranks % 4 == 0 ? 25 << 20 : 4096, ranks == 3 || ranks == 4) == expected);
  }
  const Floats plain = train(2, 4096, false, false);
  check_close(plain, expected, 1e-5F);
  CHECK(plain != train(1, 4096, false, false));  // Or this run would prove nothing.
}

TEST_CASE("in reproducible mode the bits hold for 50 steps") {
  const ToyOptions options{.ddp = {.reproducible = true}, .sizes = {13, 40}};
  CHECK(train_toy(3, options, ToyRun::total_steps) == train_toy(1, options, ToyRun::total_steps));
}

TEST_CASE("a value that fixed point cannot hold skips the step on all ranks, and leaves no trace") {
  for (const bool sharded : {false, true}) {
    run_ranks(3, [&](Group& group) {
      Model model = Model::zeros(group, {9, 20});
      Ddp ddp(group, model.parameters,
              {.scaler = accel::LossScaler::dynamic(), .sharded = sharded, .reproducible = true});
      accel::Sgd sgd(ddp, {.lr = 1});
      float scale = 65536;
      for (const float bad : {not_a_number, infinity, -infinity, 0x1p19F, -0x1.1p19F}) {
        Floats gradient(9, 1);
        if (group.rank() == 2) gradient[8] = bad;
        model.backward(ddp.backward_pass({.last = false}), {gradient, Floats(20, 1)});
        model.backward(ddp.backward_pass(), {Floats(9, 1), Floats(20, 1)});
        ddp.step(sgd);
        CHECK(ddp.status().verdict == accel::Verdict::overflow);
        CHECK(ddp.status().non_finite == "p0");
        CHECK(ddp.status().scale == std::exchange(scale, scale / 2));
      }
      model.backward(ddp.backward_pass(), {Floats(9, -0x1.8p18F), Floats(20, 0x1p-32F)});
      ddp.step(sgd);
      check_close(model.weights(0), Floats(9, 0x1.8p18F));
      check_close(model.weights(1), Floats(20, -0x1p-32F));
    });
  }
}

TEST_CASE("a finite gradient past reproducible mode's limit is reported as that, at once, and a NaN is not") {
  const auto train_on = [](Group& group, float gradient, int steps, const accel::LossScaler& scaler) {
    Model model = Model::zeros(group, {9});
    Ddp ddp(group, model.parameters, {.scaler = scaler, .reproducible = true});
    accel::Sgd sgd(ddp);
    for (int step = 0; step < steps; ++step) {
      model.backward(ddp.backward_pass(), {Floats(9, group.is_main() ? 1 : gradient)});
      ddp.step(sgd);
    }
  };
  const auto train = [&](float gradient, int steps, const accel::LossScaler& scaler) {
    run_ranks(2, [&](Group& group) { train_on(group, gradient, steps, scaler); });
  };
  for (const auto& scaler : {accel::LossScaler::off(), accel::LossScaler::dynamic()}) {
    check_mentions(captured_log([&] { train(600'000, 1, scaler); }), {"step 0 was skipped", "'p0' reached 2^19"});
  }
  check_mentions(captured_log([&] { train(infinity, 1, accel::LossScaler::off()); }), {"'p0' is not finite."});
  run_ranks(2, [&](Group& group) {
    check_throws<accel::NumericError>([&] { train_on(group, 600'000, 30, accel::LossScaler::off()); },
                                      {"reached 2^19"});
  });
}

TEST_CASE("reproducible mode refuses what would break it") {
  run_ranks(1, [](Group& group) {
    Model model = Model::zeros(group, {4});
    const auto make = [&](const accel::BucketOptions& buckets) {
      return Ddp(group, model.parameters, {.buckets = buckets, .reproducible = true});
    };
    check_throws<accel::UsageError>([&] { make({.gradient_type = accel::DataType::f16}); }, {"reproducible", "f16"});
    check_throws<accel::UsageError>([&] { make({.wire_type = accel::DataType::f16}); }, {"reproducible", "wire_type"});
    const accel::DistributedSampler sampler(group, {.size = 8, .global_batch = 4, .micro_batch = 2});
    check_throws<accel::UsageError>([&] { (void)make({}).backward_pass(sampler.step(0)[0]); }, {"fixed_micro_batches"});
  });
}

TEST_CASE("the periodic replica check names the rank and the tensor with a flipped bit") {
  for (const int culprit : {2, 0}) {
    run_ranks(4, [&](Group& group) {
      Model model(group, {Floats(5, 1), Floats(1000, 1)});
      Ddp ddp(group, model.parameters, {.check_replicas_every = 6});
      accel::Sgd sgd(ddp, {.lr = 0});
      std::size_t step = 0;
      const auto train = [&] {
        for (; step < 20; ++step) {
          if (step == 10 && group.rank() == culprit) write(group, model.data(1) + 777, {std::nextafter(1.0F, 2.0F)});
          model.backward(ddp.backward_pass(), {Floats(5, 1), Floats(1000, 1)});
          ddp.step(sgd);
        }
      };
      check_throws<accel::NumericError>(train,
                                        {"after 12 steps", "'p1' on rank " + std::to_string(culprit) + " differs"});
      CHECK(step == 14);
    });
  }
}

}  // namespace test
