// Stopping and resuming.
#include "support.hpp"

namespace test::in_torch {

struct RunOptions {
  NetOptions net = {.norm = true};
  std::string optimizer = "AdamW";
  bool sharded = false;
  accel::CheckpointOptions checkpoints = {};
};

/// An optimizer that accel does not know.
struct Derived : optim::AdamW {
  using AdamW::AdamW;
};

/// Goes on to `last` with both kinds of scheduler, saves, and returns rank 0's module.
Snapshot resume_until(std::size_t last, int ranks, const Scratch& folder, RunOptions options) {
  Snapshot result;
  options.checkpoints.directory = folder.path();
  torch::manual_seed(folder.listing().empty() ? 1 : 2);
  run(ranks, [&](Group& group) {
    Net net(accel::torch_device(group), options.net);
    Parallel ddp(group, net, {.sharded = options.sharded});
    const auto optimizer = options.optimizer == "Derived" ? std::make_unique<Derived>(net.parameters())
                                                          : make_optimizer(options.optimizer, net.parameters());
    optim::StepLR scheduler(*optimizer, 3, 0.5);
    optim::ReduceLROnPlateauScheduler plateau(*optimizer, optim::ReduceLROnPlateauScheduler::min, 0.7F, 4);
    Checkpoints checkpoints(ddp, *optimizer, options.checkpoints);
    checkpoints.add("scheduler", scheduler);
    checkpoints.add("plateau", plateau);
    const std::size_t first = checkpoints.resume();
    train(ddp, net, first, last, [&](auto& step) {
      ddp.step(*optimizer);
      scheduler.step();
      plateau.step(static_cast<float>(step.index()));
      (void)checkpoints.after(step.index());
    });
    checkpoints.save();
    if (group.is_main()) result = snapshot(net);
  });
  return result;
}

Snapshot unbroken(int ranks, const RunOptions& options) { return resume_until(9, ranks, Scratch(), options); }

TEST_CASE("a resumed run with dropout, schedulers and channels-last weights has the bits of the unbroken one") {
  for (const std::string name : {"SGD", "Adam", "AdamW", "Adagrad", "RMSprop", "Derived"}) {
    for (const torch::Dtype type : {torch::kFloat, torch::kBFloat16}) {
      CAPTURE(name);
      const RunOptions options{{.norm = true, .channels_last = true, .dropout = 0.3, .type = type}, name};
      const Scratch folder;
      const Snapshot stopped = resume_until(4, 1, folder, options);
      const Snapshot resumed = resume_until(9, 1, folder, options);
      CHECK(difference(resumed, unbroken(1, options)) == 0);
      CHECK(difference(resumed, stopped) > 1e-3);
    }
  }
}

TEST_CASE("a run resumes with another rank count, layout and sharding, however it was written") {
  for (const std::string& name : optimizer_names) {
    const Snapshot expected = unbroken(1, {.optimizer = name});
    for (const int way : {0, 1, 2, 3}) {
      CAPTURE(name);
      CAPTURE(way);
      const Scratch folder;
      const accel::CheckpointOptions writing{.background = way % 2 == 1, .by_rank = way >= 2};
      const bool sharded = (name.size() + static_cast<std::size_t>(way == 3)) % 2 == 1;
      (void)resume_until(4, 3, folder, {{.norm = true, .channels_last = true}, name, sharded, writing});
      (void)resume_until(6, 2, folder, {{.norm = true, .key = 5}, name, true});
      CHECK(difference(resume_until(9, 3, folder, {{.norm = true, .channels_last = true}, name, !sharded}), expected) <
            1e-5);
    }
  }
}

TEST_CASE("files are row-major whatever the module's layout, with accel's sharded optimizer too") {
  const Scratch folder;
  Snapshot saved;
  const auto go_on = [&](int ranks, bool channels_last, std::size_t last) {
    run(ranks, [&](Group& group) {
      Net net(accel::torch_device(group), {.channels_last = channels_last});
      Parallel ddp(group, net, {.sharded = true});
      accel::AdamW optimizer(ddp, {.lr = 1e-2, .epsilon = 1e-3});
      Checkpoints checkpoints(ddp, optimizer, {.directory = folder / "run"});
      train(ddp, net, checkpoints.resume(), last, [&](auto&) { ddp.step(optimizer); });
      checkpoints.save();
      accel::save_weights(ddp, folder / "net.safetensors");
      if (group.is_main()) saved = snapshot(net);
    });
  };
  go_on(2, false, 2);
  go_on(3, true, 5);
  Net alone(torch::kCPU);
  train_alone(alone, *make_optimizer("AdamW", alone.parameters()), 5);
  CHECK(difference(saved, snapshot(alone)) < 1e-5);
  for (const bool channels_last : {false, true}) {
    run(2, [&](Group& group) {
      Net net(accel::torch_device(group), {.channels_last = channels_last});
      Parallel ddp(group, net);
      (void)accel::load_weights(ddp, folder / "net.safetensors");
      CHECK(difference(snapshot(net), saved) == 0);
    });
  }
}

TEST_CASE("a stored checkpoint of a libtorch run keeps opening") {
  const auto go_on = [](const Scratch& folder, std::size_t last) {
    double value = 0;
    run(1, [&](Group& group) {
      Scalar model(group);
      const Tensor seen = model.register_buffer("seen", torch::zeros(4, model.weight.options().dtype(torch::kBool)));
      Parallel ddp(group, model);
      optim::Adam optimizer(model.parameters(), 0.5);
      optim::StepLR scheduler(optimizer, 2, 0.5);
      Checkpoints checkpoints(ddp, optimizer, {.directory = folder.path()});
      checkpoints.add("scheduler", scheduler);
      for (std::size_t step = checkpoints.resume(); step < last; ++step) {
        model.loss(torch::rand({}).item<double>()).backward();
        ddp.step(optimizer);
        scheduler.step();
        seen[static_cast<long>(step % 4)].logical_not_();
      }
      checkpoints.save();
      value = model.value() + seen.sum().item<double>();
    });
    return value;
  };
  const Scratch stored;
  const std::string name = "step-000000003.safetensors";
  stored.write(
      name,
      accel::detail::read_file(ACCEL_TESTS_DIR "/support/checkpoints/version-1-libtorch/" + name, 1U << 20U).value());
  torch::manual_seed(1);
  const double expected = go_on(Scratch(), 6);
  CHECK(go_on(stored, 6) == doctest::Approx(expected));
}

TEST_CASE("a GAN saves and resumes, although the generator's loss leaves gradients in the critic") {
  const auto go_on = [](const Scratch& folder, std::size_t last) {
    double value = 0;
    run(2, [&](Group& group) {
      Scalar maker(group);
      Scalar critic(group);
      Parallel first(group, maker);
      Parallel second(group, critic);
      optim::Adam one(maker.parameters(), 0.1);
      optim::Adam other(critic.parameters(), 0.1);
      Checkpoints checkpoints(group, {.directory = folder.path(), .every = 2});
      checkpoints.add("maker", first, one);
      checkpoints.add("critic", second, other);
      for (std::size_t step = checkpoints.resume(); step < last; ++step) {
        for (int turn = 0; turn < 3; ++turn) {
          other.zero_grad();
          (critic.loss(1) - maker.loss(1).detach() + 1).pow(2).backward();
          second.step(other);
        }
        one.zero_grad();
        (maker.loss(1) * critic.loss(1)).backward();
        first.step(one);
        CHECK(checkpoints.after(step).saved == (step % 2 == 1));
      }
      if (group.is_main()) value = maker.value() + 10 * critic.value();
    });
    return value;
  };
  const Scratch folder;
  const double stopped = go_on(folder, 2);
  CHECK(go_on(folder, 5) == go_on(Scratch(), 5));
  CHECK(go_on(folder, 5) != stopped);
}

TEST_CASE("weights that are loaded into a 16-bit module stay") {
  const Scratch folder;
  run(2, [&](Group& group) {
    Scalar model(group, torch::kBFloat16);
    Parallel ddp(group, model);
    model.weight.data().fill_(3);
    accel::save_weights(ddp, folder.path());
    model.weight.data().fill_(5);
    (void)accel::load_weights(ddp, folder.path());
    model.loss(1).backward();
    optim::SGD optimizer(model.parameters(), 1.0);
    ddp.step(optimizer);
    CHECK(model.value() == 2);
  });
}

TEST_CASE("checkpoints that could not resume the run say so before it has cost anything") {
  const Scratch folder;
  const auto step = [](Parallel& ddp, Scalar& model, optim::Optimizer& optimizer) {
    model.loss(1).backward();
    ddp.step(optimizer);
  };
  run(2, [&](Group& group) {
    Scalar model(group);
    Parallel ddp(group, model, {.sharded = true});
    Derived unknown(model.parameters());
    Checkpoints checkpoints(ddp, {.directory = folder / "a"});
    if (group.size() > 1) check_throws<UsageError>([&] { checkpoints.add(unknown); }, {"Derived", "sharded"});
    optim::SGD foreign(Scalar(group).parameters(), 1.0);
    check_throws<UsageError>([&] { checkpoints.add(foreign); }, {"do not hold its module"});
    (void)checkpoints.resume();
    step(ddp, model, unknown);
    check_throws<UsageError>([&] { (void)checkpoints.after(0); }, {"would lack the state of an optimizer"});
  });
  const auto log_of_run = [&](double rate) {
    return captured_log([&] {
      run(1, [&](Group& group) {
        Scalar model(group);
        Parallel ddp(group, model);
        optim::SGD optimizer(model.parameters(), rate);
        optim::StepLR scheduler(optimizer, 1);
        Checkpoints checkpoints(ddp, optimizer, {.directory = folder / "b", .every = 2});
        for (std::size_t index = checkpoints.resume(); index < 2; ++index) {
          step(ddp, model, optimizer);
          scheduler.step();
          (void)checkpoints.after(index);
        }
      });
    });
  };
  check_mentions(log_of_run(0.5), {"hold no scheduler"});
  check_mentions(log_of_run(0.25), {"began with a learning rate of 0.5", "not 0.25"});
}

TEST_CASE("when a rank is lost the others save the last step, and the generators get new seeds" *
          doctest::skip(on_gpu)) {
  const Scratch folder;
  const Scratch elsewhere;
  CHECK_THROWS(run(2, [&](Group& group) {
    Net net(accel::torch_device(group), {.norm = true, .channels_last = true});
    Parallel ddp(group, net);
    const auto optimizer = make_optimizer("AdamW", net.parameters());
    optim::StepLR scheduler(*optimizer, 3, 0.5);
    optim::ReduceLROnPlateauScheduler plateau(*optimizer, optim::ReduceLROnPlateauScheduler::min, 0.7F, 4);
    Checkpoints checkpoints(ddp, *optimizer, {.directory = (group.is_main() ? elsewhere : folder).path()});
    checkpoints.add("scheduler", scheduler);
    checkpoints.add("plateau", plateau);
    train(ddp, net, checkpoints.resume(), 9, [&](auto& step) {
      if (step.index() == 5 && group.is_main()) {
        accel::detail::sleep_for(0.1);
        group.executor().job().fail("it is gone", accel::detail::Failure::Kind::lost);
      }
      ddp.step([&] { optimizer->step(); });
      scheduler.step();
      plateau.step(static_cast<float>(step.index()));
      (void)checkpoints.after(step.index());
    });
  }));
  Snapshot resumed;
  check_mentions(captured_log([&] { resumed = resume_until(9, 1, folder, {}); }), {"resuming after 5 steps"});
  CHECK(at::detail::getDefaultCPUGenerator().current_seed() > 2);
  CHECK(difference(resumed, unbroken(1, {})) < 1e-5);
}

}  // namespace test::in_torch
