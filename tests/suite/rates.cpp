// lr_scale, set_lr_scale and skip_unused.
#include "saved_runs.hpp"

#include <support/oracle.hpp>

#include <memory>

namespace test::rates {

using Optimizer = accel::Optimizer<Backend>;

std::unique_ptr<Optimizer> optimizer_of(Ddp& ddp, const nlohmann::json& recorded) {
  const auto& options = recorded["options"];
  const double lr = options["lr"];
  if (recorded["optimizer"] == "SGD") {
    return std::make_unique<accel::Sgd<Backend>>(ddp,
                                                 accel::SgdOptions{lr, options["momentum"], options["weight_decay"]});
  }
  return std::make_unique<accel::AdamW<Backend>>(
      ddp, accel::AdamWOptions{lr, options["betas"][0], options["betas"][1], options["eps"], options["weight_decay"]});
}

TEST_CASE("scaled rates, unused tensors and frozen ones update as in PyTorch, across resumes") {
  const auto cases = oracle_cases("fine_tuning");
  REQUIRE(cases.size() == 2);
  for (const auto& recorded : cases) {
    const auto leg = [&](int ranks, const std::string& before, std::size_t from, std::size_t to) {
      return run_between(ranks, before, from, to, [&](Group& group, const Scratch& folder) {
        Model model(group, recorded["weights"].get<std::vector<Floats>>());
        for (std::size_t p = 0; p < 4; ++p) model.parameters[p].lr_scale = recorded["lr_scales"][p];
        Ddp ddp(group, model.parameters,
                {.clip_norm = recorded["clip_norm"].get<double>(),
                 .buckets = {.bytes = 256},
                 .sharded = ranks == 3,
                 .skip_unused = true});
        const auto optimizer = optimizer_of(ddp, recorded);
        accel::Checkpoints checkpoints(ddp, *optimizer, {.directory = folder.path(), .every = to});
        REQUIRE(checkpoints.resume() == from);
        for (std::size_t step = from; step < 10 && (step < to || to == 9); ++step) {
          const auto& now = recorded["steps"][step];
          if (step != 2 && step != 6) {  // These follow a resume, which must have restored what the last step had.
            ddp.unfreeze({0, 1, 2, 3});
            ddp.freeze(now["frozen"].get<Indices>());
            optimizer->set_lr_scale(now["lr_scale"]);
          }
          if (step % size_of(group) == rank_of(group))
            model.backward(ddp.backward_pass(), now["gradients"].get<std::vector<Floats>>());
          ddp.step(*optimizer);
          CHECK(ddp.status().norm == doctest::Approx(now["norm"].get<double>()).epsilon(1e-6));
          for (std::size_t p = 0; p < 4; ++p)
            check_close(model.weights(p), now["weights_after"][p].get<Floats>(), 2e-6F);
          (void)checkpoints.after(step);
        }
      });
    };
    leg(2, leg(3, leg(1, "", 0, 2), 2, 6), 6, 9);
  }
}

TEST_CASE("learning_rate gives the rate that a step had, for a status from before a change of scale") {
  run_ranks(2, [](Group& group) {
    Model model = Model::zeros(group, {1});
    Ddp ddp(group, model.parameters);
    accel::Sgd optimizer(ddp, {.lr = 8});
    Floats used;
    Floats logged;
    ddp.on_status([&](const accel::StepStatus& status) {
      if (status.verdict != accel::Verdict::update) return;
      logged.push_back(static_cast<float>(optimizer.learning_rate(status.updates)));
      if (status.step < 4) optimizer.set_lr_scale(optimizer.lr_scale() / 2);
    });
    for (int step = 0; step < 8; ++step) {
      write(group, model.data(), {0});
      model.backward(ddp.backward_pass(), {{step == 1 ? infinity : -1}});
      ddp.step(optimizer);
      if (step != 1) used.push_back(model.weights()[0]);
    }
    ddp.settle();
    CHECK(used == Floats{8, 8, 4, 4, 2, 1, 1});
    CHECK(logged == used);
  });
}

TEST_CASE("a scale must be finite, not negative, and the same on all ranks and for tied parameters") {
  run_ranks(2, [](Group& group) {
    Model model = Model::zeros(group, {1, 1});
    auto wrong = model.parameters;
    for (const float scale : {-1.0F, infinity}) {
      wrong[1].lr_scale = scale;
      check_throws<accel::UsageError>([&] { Ddp ddp(group, wrong); }, {"'p1' has lr_scale"});
    }
    wrong[1].lr_scale = 2;
    wrong[1].data = model.data(0);
    check_throws<accel::UsageError>([&] { Ddp ddp(group, wrong); }, {"tied", "lr_scale"});
    Ddp ddp(group, model.parameters);
    accel::AdamW optimizer(ddp);
    for (const float scale : {-1.0F, not_a_number}) {
      check_throws<accel::UsageError>([&] { optimizer.set_lr_scale(scale); }, {"set_lr_scale was given"});
    }
    CHECK(optimizer.lr_scale() == 1);
  });
  const auto differ = [](int where, std::string_view named) {
    const auto body = [&](Group& group) {
      Model model = Model::zeros(group, {1});
      if (where == 0 && group.rank() == 2) model.parameters[0].lr_scale = 0.5;
      Ddp ddp(group, model.parameters, {.skip_unused = where == 1 && group.rank() == 2});
      accel::AdamW optimizer(ddp);
      optimizer.set_lr_scale(0.5 + 1e-12 * group.rank());
    };
    run_ranks(3, [&](Group& group) { check_throws<accel::MismatchError>([&] { body(group); }, {named}); });
  };
  differ(0, "'p0' [1] f32, lr_scale 0.5");
  differ(1, "skip_unused");
  differ(2, "lr_scale 0.5, whose bits");
}

TEST_CASE("skip_unused warns only if nothing at all was marked") {
  const auto log_of = [](const Floats& second) {
    return captured_log([&] {
      run_ranks(2, [&](Group& group) {
        Model model = Model::zeros(group, {1, 1, 1});
        Ddp ddp(group, model.parameters, {.skip_unused = true});
        ddp.freeze({2});
        accel::Sgd optimizer(ddp);
        for (int step = 0; step < 3; ++step) {
          model.backward(ddp.backward_pass(), {{}, second, {1}});
          ddp.step(optimizer);
        }
      });
    });
  };
  CHECK(log_of({1}).find("marked") == std::string::npos);
  check_mentions(log_of({}), {"no rank marked any gradient", "skip_unused"});
}

TEST_CASE("a resume tells of scales that differ from the program's, and a scale is state that must be saved") {
  const auto start = [](const std::string& before, std::size_t from, float of_tensor, double of_all) {
    return run_between(2, before, from, 1, [&](Group& group, const Scratch& folder) {
      Model model = Model::zeros(group, {1});
      model.parameters[0].lr_scale = of_tensor;
      Ddp ddp(group, model.parameters);
      accel::Sgd optimizer(ddp);
      optimizer.set_lr_scale(of_all);
      accel::Checkpoints checkpoints(ddp, optimizer, {.directory = folder.path()});
      accel::Checkpoints bare(ddp, {.directory = folder / "bare"});
      if (checkpoints.resume() + bare.resume() == 1) {
        CHECK(optimizer.lr_scale() == 1);
        return;
      }
      model.backward(ddp.backward_pass(), {{1}});
      ddp.step(optimizer);
      checkpoints.save();
      bare.save();
      optimizer.set_lr_scale(2);
      check_throws<accel::UsageError>([&] { bare.save(); }, {"lack the optimizer's state"});
    });
  };
  const std::string plain = start("", 0, 1, 1);
  for (const char* name : {"lr_scale", "frozen", "missed", "checksum"}) CHECK(plain.find(name) == std::string::npos);
  check_mentions(
      captured_log([&] { start(plain, 1, 0.25, 0.5); }),
      {"changed lr_scale from 0.5 to the checkpoint's 1", "now has lr_scale of single parameters 0.25 (1 tensor)"});
}

}  // namespace test::rates
