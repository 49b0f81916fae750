#include "saved_runs.hpp"

#include <stdexcept>

namespace test::on_status {

TEST_CASE("on_status hears of each step once, in order, two steps later, and of the rest from settle") {
  run_ranks(2, [](Group& group) {
    Model model = Model::zeros(group, {1});
    Ddp ddp(group, model.parameters);
    accel::Sgd optimizer(ddp, {.lr = accel::WarmupLinear{.peak = 8, .warmup = 8, .total = 9}});
    Floats losses;
    Floats rates;
    ddp.on_status([&](const accel::StepStatus& status) {
      CHECK(status.step == losses.size());
      losses.push_back(static_cast<float>(status.loss));
      rates.push_back(static_cast<float>(optimizer.learning_rate(status.updates)));
      if (status.step == 1 && group.is_main()) ddp.request_stop();
    });
    for (std::size_t step = 0; !ddp.stopping(); ++step) {
      const auto pass = ddp.backward_pass();
      pass.loss(static_cast<double>(step));
      model.backward(pass, {{1}});
      ddp.finish();
      CHECK(losses.size() + 2 == std::max<std::size_t>(step, 2));
      step == 2 ? ddp.discard() : ddp.apply(optimizer);
      CHECK(losses.size() + 1 == std::max<std::size_t>(step, 1));
    }
    ddp.settle();
    ddp.settle();
    CHECK(losses == Floats{0, 1, 2, 3, 4, 5, 6});
    CHECK(rates == Floats{1, 2, 3, 3, 4, 5, 6});
  });
}

TEST_CASE("an exception from on_status leaves the step whole, and calls that would reorder statuses are refused") {
  run_ranks(2, [](Group& group) {
    Model model = Model::zeros(group, {1});
    Ddp ddp(group, model.parameters);
    accel::Sgd optimizer(ddp, {.lr = 1});
    Indices heard;
    ddp.on_status([&](const accel::StepStatus& status) {
      heard.push_back(status.step);
      check_throws<accel::UsageError>([&] { ddp.settle(); }, {"inside the function of on_status()"});
      check_throws<accel::UsageError>([&] { ddp.on_status({}); }, {"inside the function of on_status()"});
      check_throws<accel::UsageError>([&] { accel::save_weights(ddp, ""); }, {"inside the function of on_status()"});
      if (status.step == 0) throw std::range_error("the log is full");
    });
    for (int step = 0; step < 4; ++step) {
      model.backward(ddp.backward_pass(), {{1}});
      ddp.finish();
      check_throws<accel::UsageError>([&] { ddp.settle(); }, {"settle() is out of turn"});
      step == 2 ? check_throws<std::range_error>([&] { ddp.apply(optimizer); }, {"full"}) : ddp.apply(optimizer);
    }
    ddp.settle();
    CHECK(heard == Indices{0, 1, 2, 3});
    CHECK(model.weights() == Floats{-4});
  });
}

TEST_CASE("a checkpoint comes after the status of each of its steps") {
  const auto leg = [](const std::string& before, std::size_t from, std::size_t to) {
    return run_between(2, before, from, to, [&](Group& group, const Scratch& folder) {
      ToyRun run(group, {.sizes = {3}});
      std::string log;
      run.ddp.on_status([&](const accel::StepStatus& status) { log += std::to_string(status.step); });
      accel::Checkpoints checkpoints(run.ddp, run.optimizer, {.directory = folder.path(), .every = 3});
      checkpoints.add_bytes("log", [&] { return log; }, [&](std::string_view bytes) { log = bytes; });
      for (const auto& step : run.sampler.steps(checkpoints.resume(run.sampler), to)) {
        run.step(step);
        (void)checkpoints.after(step);
      }
    });
  };
  CHECK(leg(leg("", 0, 3), 3, 6).ends_with("012345"));
}

TEST_CASE("a program that never settles is warned, unless it is failing") {
  const auto log_of = [](bool settles, bool fails) {
    return captured_log([&] {
      run_ranks(2, [&](Group& group) {
        try {
          ToyRun run(group, {.sizes = {3}});
          run.ddp.on_status([&](const accel::StepStatus& /*status*/) { CHECK(settles); });
          for (const auto& step : run.sampler.steps(0, 2)) run.step(step);
          if (settles) run.ddp.settle();
          if (fails) throw std::range_error("failing");
        } catch (const std::range_error&) {
          CHECK(fails);
        }
      });
    });
  };
  check_mentions(log_of(false, false), {"never heard of the last 2 steps", "settle()"});
  CHECK(log_of(true, false).find("never heard") == std::string::npos);
  CHECK(log_of(false, true).find("never heard") == std::string::npos);
}

}  // namespace test::on_status
