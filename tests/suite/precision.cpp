// These also run under -Ofast, where the compiler assumes that no number is infinite or NaN.
#include "training.hpp"

#include <support/oracle.hpp>

namespace test::precision {

using accel::DataType;
using accel::LossScaler;
using accel::Verdict;

TEST_CASE("the loss scale moves as PyTorch's does, alone and inside DataParallel") {
  const auto cases = oracle_cases("loss_scale");
  REQUIRE(cases.size() == 3);
  for (const auto& recorded : cases) {
    const std::vector<bool> overflow = recorded["overflow"];
    const Floats scale_after = recorded["scale_after"];
    const auto start =
        LossScaler::dynamic({recorded["start"], recorded["growth"], recorded["backoff"], recorded["interval"], {}, {}});
    LossScaler scaler = start;
    for (std::size_t step = 0; step < overflow.size(); ++step) {
      CHECK(scaler.update(accel::GradientReport{0, !overflow[step], {}, {}}) == !overflow[step]);
      CHECK(scaler.scale() == scale_after[step]);
    }
    run_ranks(2, [&](Group& group) {
      Model model = Model::zeros(group, {1});
      Ddp ddp(group, model.parameters, {.scaler = start});
      accel::Sgd optimizer(ddp);
      for (std::size_t step = 0; step < overflow.size(); ++step) {
        const Pass pass = ddp.backward_pass();
        CHECK(read(group, pass.loss_scale(), 1)[0] == (step == 0 ? start.scale() : scale_after[step - 1]));
        model.add(pass.grad(0), {overflow[step] && step % 2 == rank_of(group) ? infinity : 1});
        pass.ready(0);
        ddp.step(optimizer);
      }
    });
  }
}

TEST_CASE("overflow on one rank skips the step on all, and leaves weights, Adam and the schedule alone") {
  const auto train = [](Group& group, bool overflows) {
    Model model = Model::zeros(group, {3, 3});
    Ddp ddp(group, model.parameters, {.scaler = LossScaler::dynamic()});
    accel::AdamW optimizer(ddp, {.lr = accel::WarmupLinear{1, 7, 10}});
    for (std::size_t update = 0; update < 8; ++update) {
      const Floats gradient = pattern(3, {rank_of(group), update});
      if (update == 5 && overflows) {
        const Floats before = model.weights(1);
        model.backward(ddp.backward_pass(), {{1, group.rank() == 3 ? infinity : 1, 1}, gradient});
        ddp.step(optimizer);
        CHECK(ddp.status().verdict == Verdict::overflow);
        CHECK(ddp.status().non_finite == "p0");
        CHECK(model.weights(1) == before);
      }
      model.backward(ddp.backward_pass(), {gradient, gradient});
      ddp.step(optimizer);
      CHECK(ddp.status().updates == update);
      CHECK(ddp.status().scale == (update >= 5 && overflows ? 32768 : 65536));
    }
    return model.weights(1);
  };
  run_ranks(4, [&](Group& group) {
    const Floats undisturbed = train(group, false);
    CHECK(train(group, true) == undisturbed);
  });
}

template <class T>
void check_finds(Group& group, const accel::BucketOptions& options) {
  Model model = Model::zeros(group, {5, 43, 5});
  Buckets buckets(group, model.parameters, options);
  LossScaler scaler = LossScaler::dynamic({.start = 8});
  for (const auto& [at, bad] : {std::pair{0U, infinity}, {20, -infinity}, {42, not_a_number}}) {
    Floats gradient(43, 1);
    if ((at == 20) == group.is_main()) gradient[at] = bad;
    model.add(buckets.grad<T>(1), gradient);
    buckets.finish();
    CHECK(buckets.report().non_finite == "p1");
    CHECK_FALSE(scaler.update(buckets.report()));
    buckets.clear();
  }
  buckets.finish();
  CHECK(scaler.update(buckets.report()));
  CHECK(scaler.scale() == 1);
}

TEST_CASE("an infinity or a NaN is found in every type, and is gone after the step") {
  run_ranks(2, [](Group& group) {
    check_finds<float>(group, {});
    check_finds<float>(group, {.wire_type = DataType::f16});
    check_finds<float>(group, {.wire_type = DataType::bf16});
    check_finds<accel::half>(group, {.gradient_type = DataType::f16});
    check_finds<accel::bfloat16>(group, {.gradient_type = DataType::bf16});
  });
}

TEST_CASE("a run that is stuck at the lowest scale stops, and names the tensor") {
  for (const auto& [scaler, last_step] : {std::pair{LossScaler::dynamic(), 26 + 19}, {LossScaler::off(), 19}}) {
    LossScaler alone = scaler;
    const accel::GradientReport report{0, false, "p1", {}};
    for (int step = 0; step < last_step; ++step) CHECK_FALSE(alone.update(report));
    check_throws<accel::NumericError>([&] { alone.update(report); }, {"'p1'", "20 steps in a row"});
  }
  run_ranks(2, [](Group& group) {
    Model model = Model::zeros(group, {1, 1, 1});
    Ddp ddp(group, model.parameters, {.scaler = LossScaler::dynamic({.start = 64, .floor = 4, .patience = 3})});
    accel::Sgd optimizer(ddp);
    const auto step = [&] {
      model.backward(ddp.backward_pass(), {{not_a_number}, {group.is_main() ? 0 : not_a_number}, {1}});
      ddp.step(optimizer);
    };
    for (int i = 0; i < 4 + 3 + 1; ++i) step();  // The host acts two steps after the third at the floor.
    check_throws<accel::NumericError>(step, {"'p1'", "3 steps in a row", "loss scale, 4"});
    CHECK(model.weights(2) == Floats{0});
  });
}

TEST_CASE("the loss scale stops growing at its cap, and a fixed one never moves") {
  LossScaler growing = LossScaler::dynamic({.interval = 1});
  LossScaler fixed = LossScaler::fixed(128);
  LossScaler off = LossScaler::off();
  for (int step = 0; step < 5000; ++step) {
    growing.advance(true);
    fixed.advance(step > 3);
    off.advance(step > 3);
    if (step == 3) CHECK((fixed.scale() == 128 && off.scale() == 1));
  }
  CHECK(growing.scale() == 0x1p24F);
  CHECK((fixed.scale() == 128 && off.scale() == 1));
}

TEST_CASE("without loss scaling a step that is not finite is still skipped, with a warning") {
  const std::string log = captured_log([] {
    run_ranks(2, [](Group& group) {
      Model model = Model::zeros(group, {1});
      Ddp ddp(group, model.parameters);
      accel::Sgd optimizer(ddp, {.lr = 1});
      for (const float gradient : {1.0F, not_a_number, 1.0F, 1.0F}) {
        model.backward(ddp.backward_pass(), {{gradient}});
        ddp.step(optimizer);
      }
      CHECK(model.weights() == Floats{-3});
    });
  });
  check_mentions(log, {"step 1 was skipped", "'p0' is not finite"});
}

TEST_CASE("a tiny loss is learnt in fp16 with scaling, and not without") {
  run_ranks(2, [](Group& group) {
    const auto learn = [&](const LossScaler& scaler) {
      Model model = Model::zeros(group, {1});
      Ddp ddp(group, model.parameters, {.scaler = scaler, .buckets = {.gradient_type = DataType::f16}});
      accel::Sgd optimizer(ddp, {.lr = 0.5e9});
      for (int step = 0; step < 12; ++step) {  // The loss is 1e-9 (w - 3)^2 / 2.
        model.backward<accel::half>(ddp.backward_pass(), {{1e-9F * (model.weights()[0] - 3)}});
        ddp.step(optimizer);
      }
      return model.weights();
    };
    check_close(learn(LossScaler::dynamic()), {3}, 2e-3F);
    CHECK(learn(LossScaler::off()) == Floats{0});
  });
}

TEST_CASE("fp16 gradients neither overflow in the sum nor vanish in the division") {
  run_ranks(8, [](Group& group) {
    const Floats sent{30000, sums_in_float ? 0x1p-24F : 1};
    Model model = Model::zeros(group, {2});
    {
      Ddp ddp(group, model.parameters, {.buckets = {.wire_type = DataType::f16}});
      model.backward(ddp.backward_pass(), {sent});
      const Floats mean = model.step_for_gradient(ddp);
      check_close(mean, sent, sums_in_float ? 0 : 2e-3F);
    }
    Ddp ddp(group, model.parameters, {.buckets = {.gradient_type = DataType::f16}});
    accel::Sgd optimizer(ddp, {.lr = 1});
    model.backward<accel::half>(ddp.backward_pass(), {sent});
    ddp.step(optimizer);
    check_close(model.weights(), times(sent, -1), sums_in_float ? 0 : 2e-3F);
    CHECK(ddp.status().norm == doctest::Approx(30000).epsilon(2e-3));
  });
}

}  // namespace test::precision
