#include "training.hpp"

#include <support/oracle.hpp>

namespace test::optimizers {

struct RecordedStep {
  Floats tokens;  // These two are by rank.
  std::vector<Floats> gradient_sums;
  double norm;
  Floats weights_after;
};

/// Rank r plays the recorded ranks r, r + size and so on, as micro-batches.
void replay(Group& group, Model& model, Ddp& ddp, const std::vector<RecordedStep>& steps, FunctionRef<void()> step) {
  for (const RecordedStep& recorded : steps) {
    for (std::size_t r = rank_of(group); r < 3; r += size_of(group)) {
      model.backward(ddp.backward_pass({.last = r + size_of(group) >= 3}), {recorded.gradient_sums[r]},
                     recorded.tokens[r]);
    }
    step();
    CHECK(ddp.status().norm == doctest::Approx(recorded.norm).epsilon(1e-6));
    check_close(model.weights(), recorded.weights_after);
  }
}

TEST_CASE("AdamW and SGD, with clipping and loss scaling, update as PyTorch does") {
  const auto cases = oracle_cases("update");
  REQUIRE(cases.size() == 2);
  for (const auto& recorded : cases) {
    std::vector<RecordedStep> steps;
    for (const auto& s : recorded["steps"])
      steps.push_back({s["tokens"], s["gradient_sums"], s["norm"], s["weights_after"]});
    const auto& options = recorded["options"];
    const double lr = options["lr"];
    on_every_rank_count([&](Group& group) {
      Model model(group, {recorded["weights"].get<Floats>()});
      Ddp ddp(
          group, model.parameters,
          {.scaler = accel::LossScaler::dynamic({.interval = 2}), .clip_norm = recorded["clip_norm"].get<double>()});
      if (recorded["optimizer"] == "AdamW") {
        accel::AdamW optimizer(ddp,
                               {lr, options["betas"][0], options["betas"][1], options["eps"], options["weight_decay"]});
        replay(group, model, ddp, steps, [&] { ddp.step(optimizer); });
      } else {
        accel::Sgd optimizer(ddp, {lr, options["momentum"], options["weight_decay"]});
        replay(group, model, ddp, steps, [&] { ddp.step(optimizer); });
      }
    });
  }
}

TEST_CASE("weight decay is per parameter, tied weights are updated once, and frozen ones never") {
  run_ranks(2, [](Group& group) {
    Model model(group, {{8}, {8}, {8}, {8}, {8}});
    model.parameters[1].weight_decay = 0;
    model.parameters[2].weight_decay = 0.25;
    model.parameters[3].data = model.data(0);
    model.parameters[4].frozen = true;
    Ddp ddp(group, model.parameters);
    accel::AdamW adamw(ddp, {.lr = 1, .weight_decay = 0.5});
    const auto weights = [&] {
      return Floats{model.weights(0)[0], model.weights(1)[0], model.weights(2)[0], model.weights(4)[0]};
    };
    model.backward(ddp.backward_pass(), {{0}, {0}, {0}, {0}});
    ddp.step(adamw);
    CHECK(weights() == Floats{4, 8, 6, 8});
    Ddp next(group, model.parameters);
    accel::Sgd sgd(next, {.lr = 1, .weight_decay = 0.5});
    model.backward(next.backward_pass(), {{1}, {1}, {1}, {2}});
    next.step(sgd);
    CHECK(weights() == Floats{4 - 2 - 3, 8 - 1, 6 - 1.5 - 1, 8});
  });
}

TEST_CASE("every element of tensors that span tiles and buckets has its own state") {
  run_ranks(2, [](Group& group) {
    const Indices sizes{8193, 5, 8200};
    Model model = Model::zeros(group, sizes);
    Ddp ddp(group, model.parameters, {.buckets = {.bytes = 4096}});
    accel::Sgd optimizer(ddp, {.lr = 1, .momentum = 0.5});
    const auto gradient = [&](std::size_t step, std::size_t p) { return pattern(sizes[p], {step, 0, p}); };
    for (std::size_t step = 0; step < 2; ++step) {
      model.backward(ddp.backward_pass(), {gradient(step, 0), gradient(step, 1), gradient(step, 2)});
      ddp.step(optimizer);
    }
    for (std::size_t p = 0; p < 3; ++p) {
      CHECK(model.weights(p) == plus(times(gradient(0, p), -1.5), times(gradient(1, p), -1)));
    }
  });
}

TEST_CASE("float master weights keep updates that their 16-bit working copy is too coarse for") {
  run_ranks(2, [](Group& group) {
    Model model(group, {Floats(9, 1)});
    DeviceBuffer<accel::bfloat16> copy(group.device(), 9);
    model.parameters[0].working_copy = copy.data();
    Ddp ddp(group, model.parameters, {.buckets = {.gradient_type = accel::DataType::bf16}});
    accel::Sgd optimizer(ddp, {.lr = 0x1p-10});
    for (int step = 1; step <= 5; ++step) {
      model.backward<accel::bfloat16>(ddp.backward_pass(), {Floats(9, -1)});
      ddp.step(optimizer);
      CHECK(model.weights() == Floats(9, 1 + static_cast<float>(step) * 0x1p-10F));
      CHECK(read(group, copy.data(), 9) == Floats(9, step < 5 ? 1 : 1 + 0x1p-7F));
    }
  });
}

TEST_CASE("schedules warm up, decay and then hold") {
  const accel::Schedule linear = accel::WarmupLinear{.peak = 2, .warmup = 100, .total = 1000, .end = 0.2};
  const accel::Schedule cosine = accel::WarmupCosine{.peak = 2, .warmup = 100, .total = 1000, .end = 0.2};
  for (const accel::Schedule& schedule : {linear, cosine}) {
    for (const auto& [updates, rate] : {std::pair{0U, 0.02}, {99, 2}, {100, 2}, {550, 1.1}, {1000, 0.2}, {5000, 0.2}}) {
      CHECK(schedule(updates) == doctest::Approx(rate));
    }
  }
  CHECK(linear(400) == doctest::Approx(1.4));
  CHECK(cosine(400) == doctest::Approx(1.55));
  const auto table = accel::Schedule::tabulate(3, [](std::uint64_t k) { return static_cast<double>(k * k); });
  CHECK((table(1) == 1 && table(2) == 4 && table(3) == 4));
}

TEST_CASE("the learning rate of an update does not depend on the rank count") {
  for (const int ranks : {1, 2, 4}) {
    run_ranks(ranks, [](Group& group) {
      Model model = Model::zeros(group, {1});
      Ddp ddp(group, model.parameters);
      accel::Sgd optimizer(ddp, {.lr = accel::WarmupLinear{.peak = 9, .warmup = 3, .total = 12}});
      const accel::DistributedSampler sampler(group, {.size = 256, .global_batch = 64, .micro_batch = 16});
      Floats rates;
      for (const auto& step : sampler.steps(0, 13)) {
        write(group, model.data(), {0});
        for (const auto& batch : step) model.backward(ddp.backward_pass(batch), {{-16}}, 16);
        ddp.step(optimizer);
        rates.push_back(model.weights()[0]);
        CHECK(optimizer.learning_rate(ddp.status().updates) == doctest::Approx(rates.back()));
      }
      check_close(rates, {3, 6, 9, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0});
    });
  }
}

TEST_CASE("on a CPU, moments never decay to subnormal numbers, and the program's own arithmetic keeps them") {
  if (!Group::Device::host_memory) return;
  const auto is_subnormal = [](float value) { return std::fpclassify(value) == FP_SUBNORMAL; };
  run_ranks(1, [&](Group& group) {
    const auto check = [&](auto make_optimizer) {
      Model model = Model::zeros(group, {9});
      Ddp ddp(group, model.parameters);
      auto optimizer = make_optimizer(ddp);
      for (int step = 0; step < 80; ++step) {
        model.backward(ddp.backward_pass(), {Floats(9, step == 0 ? 1 : 0)});
        ddp.step(optimizer);
        for (const auto& tensor : optimizer.state()) {
          if (tensor.pieces.empty()) continue;
          CHECK(std::ranges::none_of(read(group, static_cast<float*>(tensor.pieces[0].address), 9), is_subnormal));
        }
      }
    };
    check([](Ddp& ddp) { return accel::AdamW(ddp, {.beta1 = 0.25, .beta2 = 0.25}); });
    check([](Ddp& ddp) { return accel::Sgd(ddp, {.momentum = 0.25}); });
    const volatile float smallest = 0x1p-126F;
    CHECK(is_subnormal(smallest / 2));
  });
}

}  // namespace test::optimizers
