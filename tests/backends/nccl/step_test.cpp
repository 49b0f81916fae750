// What a steady-state step asks of CUDA, by the double's counters.
#include <doctest/doctest.h>

#include <vector>

#include "backend_under_test.hpp"
#include "cuda_double.hpp"
#include "trainer.hpp"

namespace test::steady {

constexpr std::size_t model_size = 8192;
constexpr std::size_t buckets = 4;
constexpr int steps = 6;

std::vector<accel::DataParallelOptions> variants() {
  constexpr std::size_t bytes = model_size * sizeof(float) / buckets;
  std::vector<accel::DataParallelOptions> list(
      4, {.scaler = accel::LossScaler::dynamic(), .clip_norm = 1, .buckets = {.bytes = bytes, .first_bytes = bytes}});
  list[1].buckets = {.bytes = bytes / 2, .first_bytes = bytes / 2, .wire_type = accel::DataType::bf16};
  list[2].sharded = true;
  list[3].buckets = {.bytes = 2 * bytes, .first_bytes = 2 * bytes};
  list[3].reproducible = true;
  return list;
}

/// Of `steps` steps after the first three. `also` runs after each.
cuda_double::Counters count(Group& group, std::size_t tensors, const accel::DataParallelOptions& options,
                            FunctionRef<void(accel::DataParallel<Backend>&)> also) {
  Trainer trainer(group, tensors, model_size / tensors, options);
  accel::AdamW optimizer(trainer.ddp, {.lr = accel::WarmupLinear{1e-3, 2, 100}});
  for (int step = -3; step < steps; ++step) {
    if (step == 0) cuda_double::reset_counters();
    cuda_double::next_step();
    trainer.step(optimizer);
    also(trainer.ddp);
  }
  return cuda_double::counters();
}

TEST_CASE("a steady-state step allocates nothing, waits for nothing newer than two steps, and launches by bucket") {
  const auto log = [](auto& ddp) { (void)ddp.settled_status(), (void)ddp.stopping(); };
  for (const auto& options : variants()) {
    run_ranks(2, [&](Group& group) {
      const auto few = count(group, 8, options, log);
      const auto many = count(group, 64, options, log);
      for (const auto& counters : {few, many}) {
        CHECK(counters.allocations == 0);
        CHECK(counters.releases == 0);
        CHECK(counters.youngest_wait == 2);
      }
      CHECK(few.collectives == steps * (1 + (buckets + 1) * (options.sharded ? 2 : 1)));  // With the ballot.
      CHECK(many.collectives == few.collectives);
      CHECK(many.kernels == few.kernels);
      CHECK(many.stream_waits == few.stream_waits);
      CHECK(many.copies - steps * 64 == few.copies - steps * 8);  // All but the backward pass's own.
    });
  }
}

TEST_CASE("nor does a step with several optimizers, frozen and unused tensors, and a function for its status") {
  for (accel::DataParallelOptions options : variants()) {
    options.skip_unused = true;
    run_ranks(2, [&](Group& group) {
      Trainer trainer(group, 8, model_size / 8, options);
      accel::AdamW adamw(trainer.ddp, {.parameters = {0, 2, 4, 6}});
      accel::Sgd sgd(trainer.ddp, {.momentum = 0.5, .parameters = {1, 3, 5, 7}});
      trainer.ddp.freeze({0, 1, 2});
      sgd.set_lr_scale(0.5);
      double rates = 0;
      trainer.ddp.on_status([&](const accel::StepStatus& status) { rates += sgd.learning_rate(status.updates); });
      for (int step = -4; step < steps; ++step) {
        if (step == 0) cuda_double::reset_counters();
        cuda_double::next_step();
        const auto pass = trainer.ddp.backward_pass();
        (void)pass.loss_scale();
        pass.ready(7);
        trainer.ddp.step(adamw, sgd);
      }
      CHECK(cuda_double::counters().allocations == 0);
      CHECK(cuda_double::counters().youngest_wait == 2);
      trainer.ddp.settle();
      CHECK(rates == doctest::Approx((4 + steps) * 0.5e-3));
    });
  }
}

TEST_CASE("a collective on a stream between steps soon makes the host wait for nothing new") {
  run_ranks(2, [](Group& group) {
    Trainer trainer(group, 8, model_size / 8, variants()[0]);
    accel::AdamW optimizer(trainer.ddp);
    accel::Buffer<float, Group::Device> loss(group.device(), 1);
    for (int step = -4; step < steps; ++step) {
      if (step == 0) cuda_double::reset_counters();
      cuda_double::next_step();
      group.all_reduce(loss, accel::ReduceOp::sum, group.stream());
      trainer.step(optimizer);
    }
    CHECK(cuda_double::counters().youngest_wait == 2);
    CHECK(cuda_double::counters().collectives == steps * (buckets + 3));
  });
}

TEST_CASE("a periodic check of the replicas neither allocates nor waits for new work") {
  run_ranks(2, [](Group& group) {
    const auto counters = count(group, 4, {.check_replicas_every = 4}, [](auto& /*ddp*/) {});
    CHECK(counters.collectives > steps * 2);
    CHECK(counters.allocations == 0);
    CHECK(counters.youngest_wait == 2);
  });
}

TEST_CASE("the first step allocates nothing, even with more segments than one block sums") {
  run_ranks(1, [](Group& group) {
    std::vector<accel::Parameter> parameters;
    while (parameters.size() <= 16384) parameters.push_back({accel::detail::cat('p', parameters.size()), {1}});
    accel::GradientBuckets gradients(group, parameters);
    cuda_double::reset_counters();
    gradients.finish();
    CHECK(cuda_double::counters().allocations == 0);
  });
}

TEST_CASE("a large sum on a stream that the group has adopted allocates nothing") {
  run_ranks(2, [](Group& group) {
    Trainer trainer(group, 1, 20'000);
    auto own = group.device().make_stream();
    cuda_double::reset_counters();
    group.set_stream(group.device().adopt(own.get()));
    trainer.ddp.check_replicas();
    CHECK(cuda_double::counters().allocations == 0);
    CHECK(cuda_double::counters().releases == 1);  // The group's first stream.
    group.set_stream(std::move(own));
  });
}

TEST_CASE("five small operations stand between the last bucket and the update") {
  run_ranks(2, [](Group& group) {
    Trainer trainer(group, 2, 64, {.buckets = {.bytes = 256}});
    accel::AdamW optimizer(trainer.ddp);
    trainer.step(optimizer);
    trainer.step(optimizer, [] { cuda_double::reset_counters(); });
    // The norm, the step's token, the record's collective, the verdict and the time of the wait's end; then the
    // update, and the count of updates.
    CHECK(cuda_double::counters().critical_path == 5 + 2);
  });
}

TEST_CASE("the counters do show the wait of a program that reads the newest status") {
  run_ranks(1, [](Group& group) {
    CHECK(count(group, 4, variants()[0], [](auto& ddp) { (void)ddp.status(); }).youngest_wait == 0);
  });
}

TEST_CASE("each bucket is on the communication stream as soon as it is full, while the backward pass goes on") {
  for (const auto& options : variants()) {
    run_ranks(2, [&](Group& group) {
      Trainer trainer(group, 8, model_size / 8, options);
      accel::AdamW optimizer(trainer.ddp);
      std::vector<std::int64_t> sent;
      cuda_double::reset_counters();
      trainer.step(optimizer, [&] { sent.push_back(cuda_double::counters().collectives); });
      CHECK(sent == std::vector<std::int64_t>{0, 2, 2, 3, 3, 4, 4, 5});  // The first comes with the ballot.
      CHECK(cuda_double::counters().host_waits == 0);
    });
  }
}

TEST_CASE("an Uploader allocates nothing, and waits for no copy of the last three steps if its ring holds four") {
  run_ranks(1, [](Group& group) {
    const std::vector<float> batch(1000);
    accel::Buffer<float, accel::Cuda> on_device(group.device(), batch.size());
    accel::Uploader uploader(group, 4 * batch.size() * sizeof(float));
    cuda_double::reset_counters();
    for (int step = 0; step < 20; ++step) {
      cuda_double::next_step();
      uploader.copy(batch, on_device);
    }
    CHECK(cuda_double::counters().allocations == 0);
    CHECK((cuda_double::counters().youngest_wait >= 3 && cuda_double::counters().host_waits > 0));
  });
}

}  // namespace test::steady
