#include "training.hpp"

namespace test::data_parallel {

using accel::Verdict;

TEST_CASE("every rank starts with rank 0's weights, working copies and buffers") {
  on_every_rank_count([](Group& group) {
    const auto values = [](std::size_t rank, std::size_t p) { return pattern(37, {rank, 0, p}); };
    const std::size_t me = rank_of(group);
    Model model(group, {values(me, 0), values(me, 1)});
    DeviceBuffer<accel::bfloat16> copy(group.device(), 37);
    model.parameters[1].frozen = true;
    model.parameters[1].working_copy = copy.data();
    auto batches = to_device(group, std::vector<std::int64_t>{group.rank() + 5});
    Ddp ddp(group, model.parameters, {.buffers = {{"batches", {}, batches.data()}}});
    CHECK(model.weights(0) == values(0, 0));
    CHECK(model.weights(1) == values(0, 1));
    CHECK(read(group, copy.data(), 37) == values(0, 1));
    CHECK(group.to_host(batches)[0] == 5);

    write(group, model.data(1), values(me, 2));
    group.copy(std::vector<std::int64_t>{group.rank() + 9}, batches);
    ddp.sync_weights();
    ddp.sync_buffers();
    CHECK(read(group, copy.data(), 37) == values(0, 2));
    CHECK(group.to_host(batches)[0] == 9);
  });
}

TEST_CASE("the gradient is divided once by the global count, over ranks or over micro-batches") {
  for (const accel::LossKind kind : {accel::LossKind::sum, accel::LossKind::mean}) {
    for (const int ranks : {1, 2}) {
      run_ranks(ranks, [kind](Group& group) {
        Model model = Model::zeros(group, {1});
        Ddp ddp(group, model.parameters, {.scaler = accel::LossScaler::fixed(8), .loss = kind});
        for (std::size_t piece = rank_of(group); piece < 2; piece += size_of(group)) {
          const float tokens = piece == 0 ? 2 : 98;
          const float value = (piece == 0 ? 1.0F : 3.0F) * (kind == accel::LossKind::sum ? tokens : 1);
          const Pass pass = ddp.backward_pass({.last = piece + size_of(group) >= 2});
          model.backward(pass, {{value}}, tokens);
          pass.loss(10 * value);
        }
        check_close(model.step_for_gradient(ddp), {2.96F});
        CHECK(ddp.status().count == 100);
        CHECK(ddp.status().loss == doctest::Approx(29.6));
        CHECK(ddp.status().norm == doctest::Approx(2.96));
      });
    }
  }
}

TEST_CASE("count and loss may lie in device memory that the next pass reuses") {
  run_ranks(2, [](Group& group) {
    Model model = Model::zeros(group, {1});
    DeviceBuffer<std::int32_t> count(group.device(), 1);
    DeviceBuffer<float> loss(group.device(), 1);
    Ddp ddp(group, model.parameters, {.loss = accel::LossKind::mean});
    for (const std::int32_t tokens : {1, 3}) {
      const Pass pass = ddp.backward_pass({.last = tokens == 3});
      group.copy(std::vector{tokens}, count);
      write(group, loss.data(), {static_cast<float>(tokens)});
      pass.count(count.data());
      pass.loss(loss.data());
      write(group, loss.data(), {-100});
      model.add(pass.grad(0), times(read(group, pass.loss_scale(), 1), static_cast<float>(tokens)));
      pass.ready(0);
    }
    CHECK(model.step_for_gradient(ddp) == Floats{2.5F});
    CHECK(ddp.status().loss == 2.5);
    CHECK(ddp.status().count == 8);
  });
}

TEST_CASE("a short last window of accumulation is a whole update") {
  run_ranks(2, [](Group& group) {
    Model model = Model::zeros(group, {1});
    Ddp ddp(group, model.parameters);
    accel::Sgd optimizer(ddp, {.lr = accel::Schedule::tabulate(9, [](std::uint64_t k) { return 1 << k; })});
    for (int batch = 1; batch <= 10; ++batch) {
      const std::uint64_t before = calls_made(group);
      model.backward(ddp.backward_pass({.last = batch % 4 == 0}), {{1}});
      if (batch % 4 != 0) CHECK(calls_made(group) == before);
      if (batch % 4 == 0 || batch == 10) ddp.step(optimizer);  // The loader ran out with no warning.
    }
    CHECK(model.weights() == Floats{-1 - 2 - 4});
    CHECK(ddp.status().updates == 2);
  });
}

TEST_CASE("a rank with no tokens has no weight, and a step with none is skipped") {
  const std::string log = captured_log([] {
    run_ranks(3, [](Group& group) {
      Model model = Model::zeros(group, {1});
      Ddp ddp(group, model.parameters, {.scaler = accel::LossScaler::dynamic({.start = 4, .interval = 2})});
      accel::Sgd optimizer(ddp, {.lr = 1, .momentum = 0.5});
      const float tokens = Floats{0, 5, 7}[rank_of(group)];
      const Pass pass = ddp.backward_pass();
      model.backward(pass, {{tokens * tokens}}, tokens);
      pass.loss(tokens == 0 ? not_a_number : tokens);
      ddp.step(optimizer);
      const Floats weights = model.weights();
      check_close(weights, {-74.0F / 12});
      CHECK(ddp.status().loss == 1);
      for (int step = 0; step < 3; ++step) {
        model.backward(ddp.backward_pass(), {{step == 0 ? not_a_number : 0}}, 0);
        ddp.step(optimizer);
        CHECK(ddp.status().verdict == Verdict::empty);
        CHECK(ddp.status().scale == 4);
        CHECK(ddp.status().updates == 1);
        CHECK(model.weights() == weights);
      }
    });
  });
  check_mentions(log, {"step 1 was skipped", "no rank counted"});
}

TEST_CASE("an uneven epoch takes the same steps on every rank, and weighs each sample once") {
  run_ranks(4, [](Group& group) {
    Model model = Model::zeros(group, {1001});
    Ddp ddp(group, model.parameters);
    const accel::DistributedSampler sampler(group, {.size = 1001, .global_batch = 40, .micro_batch = 10});
    Floats seen(1001);
    for (const auto& step : sampler.epoch(0)) {
      for (const auto& batch : step) {
        Floats gradient(1001);
        for (const std::size_t sample : batch.indices()) gradient[sample] = 1;
        const Pass pass = ddp.backward_pass(batch);
        model.add(pass.grad(0), gradient);
        pass.ready(0);
      }
      seen = plus(seen, times(model.step_for_gradient(ddp), static_cast<float>(step.global_size())));
    }
    CHECK(ddp.status().step == 25);
    CHECK(ddp.status().count == 1);
    check_close(seen, Floats(1001, 1));
  });
}

TEST_CASE("loaders with 5, 5, 6 and 9 batches make 9 steps on every rank") {
  run_ranks(4, [](Group& group) {
    Model model = Model::zeros(group, {1});
    Ddp ddp(group, model.parameters);
    Floats gradients;
    for (int left = std::array{5, 5, 6, 9}[rank_of(group)]; group.any(left > 0); --left) {
      if (left > 0) model.backward(ddp.backward_pass(), {{static_cast<float>(group.rank())}});
      gradients.push_back(model.step_for_gradient(ddp).at(0));
    }
    CHECK(gradients == Floats{1.5, 1.5, 1.5, 1.5, 1.5, 2.5, 3, 3, 3});
  });
}

TEST_CASE("clipping happens once, after accumulation") {
  run_ranks(1, [](Group& group) {
    Model model = Model::zeros(group, {2});
    Ddp ddp(group, model.parameters, {.clip_norm = 1});
    model.backward(ddp.backward_pass({.last = false}), {{3, 0}});
    model.backward(ddp.backward_pass(), {{-3, 0.5}});
    CHECK(model.step_for_gradient(ddp) == Floats{0, 0.25});
  });
}

TEST_CASE("the clip limit applies to the true mean gradient, over all tensors") {
  run_ranks(2, [](Group& group) {
    Model model = Model::zeros(group, {1, 1});
    Ddp ddp(group, model.parameters, {.scaler = accel::LossScaler::fixed(1024), .clip_norm = 2});
    model.backward(ddp.backward_pass(), {{group.is_main() ? 3.0F : -1.0F}, {0}});
    CHECK(model.step_for_gradient(ddp) == Floats{1});
    CHECK(ddp.status().norm == 1);
    model.backward(ddp.backward_pass(), {{3}, {4}});
    check_close(model.step_for_gradient(ddp), {1.2F});
    CHECK(ddp.status().norm == 5);
  });
}

TEST_CASE("skip and stop are decisions of the group, and the log names who asked") {
  const std::string log = captured_log([] {
    run_ranks(4, [](Group& group) {
      Model model = Model::zeros(group, {1});
      Ddp ddp(group, model.parameters);
      accel::Sgd optimizer(ddp, {.lr = 1});
      int step = 0;
      for (; step < 30 && !ddp.stopping(); ++step) {
        const bool bad = step == 7 && group.rank() == 2;
        if (bad) ddp.request_skip();
        if (step == 20 && group.rank() == 3) ddp.request_stop();
        model.backward(ddp.backward_pass(), {{bad ? not_a_number : 1}});
        ddp.step(optimizer);
        const accel::StepStatus* settled = ddp.settled_status();
        REQUIRE((settled != nullptr) == (step >= 2));
        if (settled == nullptr) continue;
        CHECK(settled->step == static_cast<std::uint64_t>(step - 2));
        CHECK(settled->verdict == (step == 9 ? Verdict::requested : Verdict::update));
        CHECK(settled->skip_requested_by == (step == 9 ? std::vector{2} : std::vector<int>{}));
        CHECK(settled->stop_requested_by == (step == 22 ? std::vector{3} : std::vector<int>{}));
      }
      CHECK(step == 23);
      CHECK(model.weights() == Floats{-22});
    });
  });
  check_mentions(log, {"step 7 was skipped at the request of rank 2", "after step 22 at the request of rank 3"});
}

TEST_CASE("a finished step can be inspected and vetoed") {
  run_ranks(2, [](Group& group) {
    Model model = Model::zeros(group, {1});
    Ddp ddp(group, model.parameters);
    accel::Sgd optimizer(ddp, {.lr = 1});
    for (const float gradient : {1.0F, 500.0F, 2.0F}) {
      model.backward(ddp.backward_pass(), {{gradient}});
      ddp.finish();
      ddp.status().norm > 100 ? ddp.discard() : ddp.apply(optimizer);
    }
    CHECK(model.weights() == Floats{-3});
    CHECK(ddp.status().updates == 1);
    CHECK(ddp.status(1).norm == 500);
  });
}

TEST_CASE("the user's own optimizer is called on good steps only, and working copies follow it") {
  (void)captured_log([] {
    run_ranks(2, [](Group& group) {
      Model model = Model::zeros(group, {2});
      DeviceBuffer<accel::half> copy(group.device(), 2);
      model.parameters[0].working_copy = copy.data();
      Ddp ddp(group, model.parameters, {.scaler = accel::LossScaler::dynamic()});
      for (const float gradient : {1.0F, infinity, 2.0F}) {
        model.backward(ddp.backward_pass(), {{gradient, 8}}, 2);
        ddp.step([&] { model.add(model.data(), read(group, ddp.grad(0), 2)); });
      }
      CHECK(model.weights() == Floats{1.5, 8});
      CHECK(read(group, copy.data(), 2) == Floats{1.5, 8});
      CHECK(ddp.status().updates == 1);
    });
  });
}

TEST_CASE("a gradient that no rank marks is reported, with one warning") {
  const std::string log = captured_log([] {
    run_ranks(2, [](Group& group) {
      Model model = Model::zeros(group, {1, 1});
      Ddp ddp(group, model.parameters);
      for (int step = 0; step < 5; ++step) {
        model.backward(ddp.backward_pass(), {{1}, {}});
        CHECK(model.step_for_gradient(ddp, 1) == Floats{0});
        CHECK(ddp.status().unmarked == Indices{1});
      }
    });
  });
  check_mentions(log, {"in step 0 no rank marked 1 gradient", "'p1'"});
  CHECK(log.find("in step 1") == std::string::npos);
}

TEST_CASE("training gives the same weights on any rank count and micro-batch") {
  constexpr std::size_t size = 20;
  std::vector<Floats> results;
  std::vector<double> norms;  // AdamW would hide a gradient of the wrong size.
  for (const int ranks : {1, 2, 3, 8}) {
    run_ranks(ranks, [&](Group& group) {
      Model model(group, {pattern(size, {.seed = rank_of(group) + 1})});
      Ddp ddp(group, model.parameters, {.clip_norm = 10});
      accel::AdamW optimizer(ddp, {.lr = accel::WarmupCosine{0.5, 2, 8}});
      const accel::DistributedSampler sampler(group, {.size = 37, .global_batch = 16, .micro_batch = size_of(group)});
      for (const auto& step : sampler.steps(0, 6)) {
        for (const auto& batch : step) {
          Floats gradient = times(model.weights(), static_cast<float>(batch.size()));  // Of |w + x|^2 / 2.
          for (const std::size_t sample : batch.indices()) gradient = plus(gradient, pattern(size, {.sample = sample}));
          model.backward(ddp.backward_pass(batch), {gradient}, static_cast<double>(batch.size()));
        }
        ddp.step(optimizer);
      }
      check_same_on_all_ranks(group, model.weights());
      if (!group.is_main()) return;
      results.push_back(plus(model.weights(), times(pattern(size, {.seed = 1}), -1)));
      norms.push_back(ddp.status().norm);
    });
  }
  CHECK(*std::max_element(results[0].begin(), results[0].end()) > 1);
  for (const Floats& change : results) check_close(change, results[0], 1e-4F);
  for (const double norm : norms) CHECK(norm == doctest::Approx(norms[0]).epsilon(1e-4));
}

}  // namespace test::data_parallel
