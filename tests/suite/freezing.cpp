#include "saved_runs.hpp"

#include <accel/detail/step/engine.hpp>

namespace test::freezing {

TEST_CASE("frozen buckets are neither sent nor waited for, and what a model writes there is ignored") {
  for (const int mode : {0, 1, 2, 3}) {
    run_ranks(2, [&](Group& group) {
      INFO("mode ", mode);
      Model model = Model::zeros(group, Indices(6, 32));
      const std::size_t width = mode == 2 ? 8 : mode == 3 ? 2 : 4;
      accel::DataParallelOptions options{
          .buckets = {.bytes = 64 * width}, .sharded = mode == 1, .reproducible = mode == 2};
      if (mode == 3) options.buckets.wire_type = accel::DataType::f16;
      Ddp ddp(group, model.parameters, options);
      accel::Sgd optimizer(ddp, {.lr = 1});
      const Floats ones(32, 1);
      const auto calls_of_a_step = [&](const std::vector<Floats>& gradients) {
        const std::uint64_t before = calls_made(group);
        const auto pass = ddp.backward_pass();
        model.backward(pass, gradients);
        const std::uint64_t early = calls_made(group) - before;
        for (std::size_t p = 0; p < 6; ++p) {  // Even after its bucket has left.
          if (ddp.is_frozen(p)) model.add(pass.grad(p), Floats(32, infinity));
        }
        ddp.step(optimizer);
        return std::array{early, calls_made(group) - before};
      };
      (void)calls_of_a_step(std::vector(6, ones));
      const auto whole = calls_of_a_step(std::vector(6, ones));
      ddp.freeze({5, 4, 2});
      for (int step = 0; step < 4; ++step) {
        const auto part = calls_of_a_step({ones, ones, {}, ones, {}, ones});
        if (step == 3) CHECK(part == std::array{whole[0] - 1, whole[1] - (mode == 1 ? 2 : 1)});
        CHECK(ddp.status().norm == doctest::Approx(std::sqrt(3 * 32)));
      }
      ddp.unfreeze({2, 4});
      CHECK(ddp.status().unmarked.empty());
      (void)calls_of_a_step({ones, ones, ones, ones, ones});
      for (std::size_t p = 0; p < 6; ++p) CHECK(model.weights(p) == times(ones, Floats{-7, -7, -3, -7, -3, -2}[p]));
      ddp.freeze({0, 1, 2, 3, 4});
      (void)calls_of_a_step({});
      CHECK(ddp.status().norm == 0);
      CHECK(model.weights(0) == times(ones, -7));
    });
  }
}

TEST_CASE("freezing is for trainable parameters, between steps, and alike on all ranks") {
  run_ranks(2, [](Group& group) {
    Model model = Model::zeros(group, {1, 1, 1, 1});
    model.parameters[1].frozen = true;
    model.parameters[3].data = model.data(2);
    Ddp ddp(group, model.parameters);
    ddp.freeze({1, 3});
    CHECK((!ddp.is_frozen(0) && ddp.is_frozen(1) && ddp.is_frozen(2)));
    check_throws<accel::UsageError>([&] { ddp.unfreeze({2, 1}); }, {"'p1'", "Declare it trainable, and freeze() it"});
    check_throws<accel::UsageError>([&] { ddp.freeze({0, 4}); }, {"no parameter 4"});
    check_throws<accel::UsageError>([&] { (void)ddp.is_frozen(4); }, {"no parameter 4"});
    (void)ddp.backward_pass();
    check_throws<accel::UsageError>([&] { ddp.freeze({0}); }, {"freeze() came in the middle of a step"});
    CHECK((!ddp.is_frozen(0) && ddp.is_frozen(2)));
  });
  const auto differ = [](Group& group) {
    Model model = Model::zeros(group, {1, 1});
    Ddp ddp(group, model.parameters);
    ddp.freeze({rank_of(group) / 2});
  };
  run_ranks(3, [&](Group& group) {
    check_throws<accel::MismatchError>([&] { differ(group); }, {"'p1' is trained", "'p1' is frozen"});
  });
}

TEST_CASE("a run that thaws its body resumes in either phase with the bits of an unbroken one") {
  const auto leg = [](int ranks, const std::string& before, std::size_t from, std::size_t to) {
    return run_between(ranks, before, from, to, [&](Group& group, const Scratch& folder) {
      ToyRun run(group, {.ddp = {.scaler = accel::LossScaler::dynamic(), .sharded = true, .reproducible = true},
                         .sizes = {8197, 30, 5},
                         .global_batch = 3});
      auto& [model, ddp, optimizer, sampler] = run;
      accel::Checkpoints checkpoints(ddp, optimizer, {.directory = folder.path(), .every = to});
      const std::vector<std::size_t> body{0, 1};
      constexpr std::size_t thaw_at = 2;
      ddp.freeze(body);
      for (const auto& step : sampler.steps(checkpoints.resume(sampler), to)) {
        if (step.index() == thaw_at) ddp.unfreeze(body);
        run.passes(step);
        ddp.step(optimizer);
        if (checkpoints.after(step).stopping) return;
      }
    });
  };
  const std::string frozen = leg(2, "", 0, 1);
  const std::string thawed = leg(3, frozen, 1, 3);
  check_mentions(frozen, {"accel/frozen/p0", "accel/missed_updates/p1"});
  CHECK(thawed.find("accel/frozen") == std::string::npos);
  std::string last;
  check_mentions(captured_log([&] { last = leg(2, thawed, 3, 5); }), {"resume() unfroze 2 tensors, such as 'p1'"});
  CHECK((last == leg(1, "", 0, 5)));
}

/// A run of a base, 'p1', and an adapter. `drift` is what the program adds to the base in each step.
std::string adapt(const std::string& before, std::size_t from, bool saves_base, float base, float drift = 0) {
  return run_between(2, before, from, from + 1, [&](Group& group, const Scratch& folder) {
    Model model(group, {{0}, Floats(1000, base)});
    model.parameters[1].frozen = true;
    Ddp ddp(group, model.parameters);
    accel::Sgd optimizer(ddp, {.lr = 1});
    accel::Checkpoints checkpoints(ddp, optimizer, {.directory = folder.path(), .frozen_weights = saves_base});
    try {
      REQUIRE(checkpoints.resume() == from);
    } catch (const accel::UsageError& error) {
      check_mentions(error.what(), {"leaves out the frozen weights 'model/p1'", "Nothing was changed"});
      CHECK(model.weights(0) == Floats{0});
      CHECK(ddp.engine().is_fresh());
      CHECK(group.to_host(accel::DeviceSpan(&ddp.step_state()->updates, 1))[0] == 0);
      if (group.is_main()) folder.write(name_at(from + 1), "refused");
      return;
    }
    model.backward(ddp.backward_pass(), {{model.weights(1)[0]}});
    ddp.step(optimizer);
    write(group, model.data(1), plus(model.weights(1), Floats(1000, drift)));
    checkpoints.save();
  });
}

TEST_CASE("frozen weights can be left out of checkpoints, which then resume only on the same ones") {
  const std::string slim = adapt("", 0, false, 7);
  const std::string full = adapt("", 0, true, 7);
  CHECK((slim.size() < 4000 && full.size() > 4000));
  check_mentions(slim, {"checksum/model/p1"});
  for (const bool saves_base : {false, true}) {
    CHECK((adapt(slim, 1, saves_base, 7) == adapt(full, 1, saves_base, 7)));
    CHECK(adapt(slim, 1, saves_base, 8) == "refused");
  }
}

TEST_CASE("frozen weights are saved after all if the program could not bring them again") {
  const std::string full = adapt("", 0, true, 7);
  CHECK((adapt(full, 1, false, 8) == adapt(full, 1, true, 7)));
  CHECK((adapt("", 0, false, 7, 1) == adapt("", 0, true, 7, 1)));
}

}  // namespace test::freezing
