// A step, and the habits of libtorch's users.
#include "support.hpp"

#include <cmath>

namespace test::in_torch {

TEST_CASE("every optimizer gives one process's weights, with uneven batches, accumulation, clipping and sharding") {
  for (const std::string& name : optimizer_names) {
    for (const bool sharded : {false, true}) {
      CAPTURE(name);
      CAPTURE(sharded);
      run(3, [&](Group& group) {
        Net alone(accel::torch_device(group));
        const Snapshot start = snapshot(alone);
        train_alone(alone, *make_optimizer(name, alone.parameters()), 7, 0.5);

        Net net(accel::torch_device(group),
                {.channels_last = sharded, .key = static_cast<std::uint64_t>(group.rank())});
        Parallel ddp(group, net, {.clip_norm = 0.5, .buckets = {.bytes = 512}, .sharded = sharded});
        const auto optimizer = make_optimizer(name, net.parameters());
        train(ddp, net, 0, 7, [&](auto&) { ddp.step(*optimizer); }, 2);
        CHECK(difference(snapshot(net), snapshot(alone)) < 1e-5);
        CHECK(difference(snapshot(net), start) > 1e-3);
        CHECK(torch::equal(net.spare.cpu(), start.at("spare")));
        if (sharded && name != "Adagrad") CHECK(group.all_reduce(static_cast<int>(optimizer->state().size())) == 5);
      });
    }
  }
}

TEST_CASE("accel's optimizer trains a module, alone or beside libtorch's") {
  run(2, [](Group& group) {
    Net alone(accel::torch_device(group));
    train_alone(alone, *make_optimizer("AdamW", alone.parameters()), 5);
    for (const bool both : {false, true}) {
      Net net(accel::torch_device(group), {.channels_last = true});
      Parallel ddp(group, net, {.sharded = true});
      accel::AdamWOptions options{.lr = 1e-2, .epsilon = 1e-3};
      if (both) options.parameters = {0, 1, 2, 3};
      accel::AdamW fused(ddp, options);
      const auto theirs = make_optimizer("AdamW", net.head->parameters());
      train(ddp, net, 0, 5, [&](auto&) { both ? ddp.step(fused, *theirs) : ddp.step(fused); });
      CHECK(difference(snapshot(net), snapshot(alone)) < 1e-5);
    }
  });
}

TEST_CASE("plain passes add up on a rank, and are averaged over the ranks that had any") {
  run(3, [](Group& group) {
    Scalar model(group);
    Parallel ddp(group, model);
    optim::SGD optimizer(model.parameters(), 1.0);
    double expected = 0;
    for (const int passes : {1, 3, 1, 1, 1, 2}) {
      optimizer.zero_grad();
      for (int pass = 0; pass < passes && group.rank() < 2; ++pass) model.loss(1 + 2 * group.rank()).backward();
      ddp.step(optimizer);
      expected -= passes * (group.size() > 1 ? 2 : 1);
      CHECK(model.value() == expected);
    }
  });
}

TEST_CASE("buckets leave during a plain backward pass from the third step on, and a further pass is then refused") {
  for (const bool accumulates : {false, true}) {
    run(2, [&](Group& group) {
      Net net(accel::torch_device(group));
      net.spare.set_requires_grad(false);
      Parallel ddp(group, net, {.buckets = {.bytes = 512}, .accumulates = accumulates});
      optim::SGD optimizer(net.parameters(), 0.1);
      const auto calls = [&] { return group.executor().context().position().calls; };
      for (int step = 0; step < 3; ++step) {
        const auto before = calls();
        net.loss({1, 2}).backward();
        if (group.size() > 1) CHECK((calls() > before + 2) == (step == 2 && !accumulates));
        if (step == 2 && accumulates) net.loss({3}).backward();
        if (step == 2 && !accumulates)
          check_throws<UsageError>([&] { net.loss({3}).backward(); }, {"TorchOptions::accumulates"});
        ddp.step(optimizer);
      }
    });
  }
}

TEST_CASE("counts weight the passes, as numbers or as tensors, and a pass that counts nothing adds nothing") {
  run(2, [](Group& group) {
    Scalar model(group);
    Parallel ddp(group, model);
    optim::SGD optimizer(model.parameters(), 1.0);
    ddp.backward(model.loss(NAN), 0);
    if (group.is_main()) ddp.backward(model.loss(8) + 2, 1);
    if (group.rank() == group.size() - 1) ddp.backward(model.loss(4) + 6, torch::tensor(3).to(model.weight.device()));
    ddp.backward(model.loss(0) / 0, torch::tensor(0));
    ddp.step(optimizer);
    CHECK(model.value() == -5);
    CHECK((ddp.status().loss == 5 && ddp.status().count == 4));

    ddp.backward(model.loss(1), 2);
    model.loss(1).backward();
    check_throws<UsageError>([&] { ddp.step(optimizer); }, {"some had none"});
  });
}

TEST_CASE("zero_grad() drops what passes have added, a gradient may be assigned, and autograd::grad adds nothing") {
  run(2, [](Group& group) {
    Scalar model(group);
    Parallel ddp(group, model, {.accumulates = true});
    optim::SGD optimizer(model.parameters(), optim::SGDOptions(1).momentum(0.5));
    ddp.backward(model.loss(100), 7);
    optimizer.zero_grad();
    CHECK(torch::autograd::grad({model.loss(50)}, {model.weight})[0].item<double>() == 50);
    model.loss(2).backward();
    ddp.step(optimizer);
    CHECK(model.value() == -2);

    optimizer.zero_grad(false);
    model.loss(100).backward();
    model.weight.mutable_grad() = torch::full_like(model.weight, 3);
    ddp.step(optimizer);
    CHECK(model.value() == -2 - (1 + 3));

    model.loss(100).backward();
    model.zero_grad();
    ddp.step(optimizer);
    CHECK((model.value() == -6 && ddp.status().verdict == accel::Verdict::empty));
  });
}

TEST_CASE("a gradient cannot be clipped or read before it is the mean, and can within the step") {
  run(2, [](Group& group) {
    Scalar model(group);
    Parallel ddp(group, model);
    optim::SGD optimizer(model.parameters(), 1.0);
    model.loss(4).backward();
    check_throws<std::exception>([&] { nn::utils::clip_grad_norm_(model.parameters(), 1); }, {"'weight'", "clip_norm"});
    check_throws<std::exception>([&] { optimizer.step(); }, {"'weight'", "Give step() the optimizer"});
    ddp.step([&] { nn::utils::clip_grad_value_(model.parameters(), 3); }, optimizer);
    CHECK(model.value() == -3);
  });
}

TEST_CASE("what would silently train less, or differently on several ranks, is refused") {
  const auto refuses = [](const accel::TorchOptions& options, FunctionRef<void(Parallel&, Net&)> misuse,
                          std::string_view why) {
    if (options.sharded && ranks_for(2) < 2) return;
    check_throws<std::exception>(
        [&] {
          run(2, [&](Group& group) {
            Net net(accel::torch_device(group));
            Parallel ddp(group, net, options);
            ddp.backward(net.loss({1, 2}), 2);
            misuse(ddp, net);
          });
        },
        {why});
  };
  refuses(
      {.sharded = true},
      [](Parallel& ddp, Net& net) { ddp.step([&] { nn::utils::clip_grad_norm_(net.parameters(), 1); }); },
      "only on its owner");
  refuses(
      {},
      [](Parallel& ddp, Net& net) {
        net.spare.mutable_grad() = torch::ones_like(net.spare);
        ddp.step([] {});
      },
      "has set the gradient of 'spare'");
  refuses(
      {},
      [](Parallel& ddp, Net& net) {
        optim::SGD first(net.conv->parameters(), 1.0);
        optim::SGD second(net.head->parameters(), 1.0);
        ddp.step(first);
        ddp.step(second);
      },
      "ddp.step(first, second)");
  refuses({}, [](Parallel& ddp, Net& net) { ddp.backward(net.loss({1}).to(torch::kHalf), 70000); }, "loss in fp16");
  refuses({}, [](Parallel& ddp, Net& net) { const Parallel again(ddp.group(), net.head); }, "in another TorchParallel");
}

TEST_CASE("a tensor outside the module cannot reach the loss scale, and a graph outlives another optimizer's step") {
  run(2, [](Group& group) {
    Scalar model(group);
    const Tensor other = model.register_parameter("other", torch::ones_like(model.weight));
    const Tensor outside = torch::zeros_like(model.weight).requires_grad_();
    Parallel ddp(group, model);
    optim::SGD first(std::vector{model.weight}, 1.0);
    optim::SGD second(std::vector{other}, 1.0);
    const Tensor later = other.pow(2).sum();
    for (int pass = 0; pass < 3; ++pass) ddp.backward(model.weight.sum() + outside.squeeze());
    ddp.step(first);
    later.backward();
    ddp.step(second);
    CHECK((model.value() == -3 && other.item<double>() == -1));
  });
}

TEST_CASE("tied, frozen and sparse parameters, and those that only some ranks use") {
  run(2, [](Group& group) {
    Scalar model(group);
    model.register_parameter("alias", model.weight);
    auto table = model.register_module("table", nn::Embedding(nn::EmbeddingOptions(3, 2).sparse(true)));
    const Tensor frozen = model.register_parameter("frozen", torch::full(1, 5.0 + group.rank()), false);
    model.to(accel::torch_device(group));
    Parallel ddp(group, model, {.buckets = {.bytes = 4}});
    const Tensor start = table->weight.detach().clone();
    optim::SGD optimizer(model.parameters(), 1.0);  // It has the tied one twice.
    for (int step = 0; step < 4; ++step) {
      model.weight.set_requires_grad(step != 1);
      Tensor loss = model.loss(1) + model.loss(2) + table->weight.sum() * 0;
      if (group.is_main())
        loss = model.loss(3) + table->forward(torch::tensor({1}).to(frozen.device())).sum() * group.size();
      loss.backward();
      ddp.step(optimizer);
    }
    CHECK((model.value() == -9 && frozen.item<double>() == 5));
    CHECK(torch::allclose((start - table->weight).cpu(), torch::tensor({{0.F, 0.F}, {4.F, 4.F}, {0.F, 0.F}}), 0, 1e-5));
    frozen.set_requires_grad(true);
    check_throws<UsageError>([&] { ddp.step(optimizer); }, {"'frozen' was frozen"});
  });
}

TEST_CASE("16-bit weights have floats behind them, so small updates add up, and the program may still write them") {
  for (const torch::Dtype type : {torch::kBFloat16, torch::kHalf}) {
    for (const bool fused : {false, true}) {
      run(2, [&](Group& group) {
        Scalar model(group, type);
        Parallel ddp(group, model);
        optim::SGD theirs(model.parameters(), 1.0 / 8192);
        accel::Sgd ours(ddp, {.lr = 1.0 / 8192});
        const auto steps = [&](int count) {
          for (int step = 0; step < count; ++step) {
            model.loss(1).backward();
            fused ? ddp.step(ours) : ddp.step(theirs);
          }
        };
        (fused ? model.weight.detach() : model.weight.data()).fill_(1);
        steps(64);
        CHECK((model.value() == 1 - 1.0 / 128 && model.weight.dtype() == type));
        (fused ? model.weight.detach() : model.weight.data()).fill_(-1);
        steps(64);
        CHECK(model.value() == -1 - 1.0 / 128);
      });
    }
  }
}

TEST_CASE("a 16-bit net follows the float one, sharded or not") {
  for (const torch::Dtype type : {torch::kBFloat16, torch::kHalf}) {
    for (const std::string name : {"SGD", "Adagrad"}) {
      run(2, [&](Group& group) {
        Net alone(accel::torch_device(group), {.norm = true});
        const Snapshot start = snapshot(alone);
        train_alone(alone, *make_optimizer(name, alone.parameters()), 6);
        Net net(accel::torch_device(group), {.norm = true, .channels_last = true, .type = type});
        Parallel ddp(group, net, {.scaler = accel::LossScaler::fixed(64), .sharded = name == "SGD"});
        const auto optimizer = make_optimizer(name, net.parameters());
        train(ddp, net, 0, 6, [&](auto&) { ddp.step(*optimizer); });
        CHECK(difference(snapshot(net), snapshot(alone)) < 0.02);
        CHECK(difference(snapshot(*net.head), snapshot(*alone.head)) <
              difference(snapshot(*Net(torch::kCPU).head), snapshot(*alone.head)) / 4);
      });
    }
  }
}

TEST_CASE("loss scaling keeps a gradient that would underflow, skips an overflow, and refuses a plain backward()") {
  run(2, [](Group& group) {
    Scalar model(group, torch::kHalf);
    Parallel ddp(group, model, {.scaler = accel::LossScaler::dynamic()});
    optim::SGD optimizer(model.parameters(), 0x1p28);
    const auto loss = [&](double factor) { return model.weight.to(torch::kFloat).sum() * factor; };
    ddp.backward(loss(group.is_main() ? 100 : 0));
    ddp.step(optimizer);
    CHECK((ddp.status().verdict == accel::Verdict::overflow && model.value() == 0));
    ddp.backward(loss(0x1p-28));
    ddp.step(optimizer);
    CHECK((ddp.status().scale == 32768 && model.value() == -1));
    check_throws<UsageError>([&] { loss(1).backward(); }, {"ddp.backward(loss)"});
  });
}

TEST_CASE("two modules take turns, and one may not step on a loss that was weighted for the other") {
  run(2, [](Group& group) {
    Scalar maker(group);
    Scalar critic(group);
    Parallel first(group, maker);
    Parallel second(group, critic);
    optim::SGD one(maker.parameters(), 1.0);
    optim::SGD other(critic.parameters(), 1.0);
    for (int step = 1; step <= 4; ++step) {
      other.zero_grad();
      second.backward(critic.loss(2), 5);
      second.step(other);
      first.backward(maker.loss(1) + critic.loss(100), 3);
      first.step(one);
      CHECK((maker.value() == -step && critic.value() == -2 * step));
    }
    check_throws<UsageError>([&] { second.step(other); }, {"weighted for another"});
  });
}

TEST_CASE("LBFGS sees the loss and the gradients of all ranks") {
  run(2, [](Group& group) {
    const auto options = optim::LBFGSOptions().max_iter(4).line_search_fn("strong_wolfe");
    Net alone(accel::torch_device(group));
    optim::LBFGS plain(alone.parameters(), options);
    const Tensor expected = plain.step([&] {
      plain.zero_grad();
      Tensor loss = alone.loss(whole_batch(0));
      return loss.backward(), loss;
    });
    Net net(accel::torch_device(group));
    Parallel ddp(group, net);
    optim::LBFGS optimizer(net.parameters(), options);
    const auto batch = accel::DistributedSampler(group, order).step(0)[0];
    const Tensor found = ddp.step(optimizer, [&] {
      Tensor loss = net.loss(batch.indices());
      return ddp.backward(loss, batch), loss;
    });
    CHECK(found.item<double>() == doctest::Approx(expected.item<double>()));
    CHECK(difference(snapshot(net), snapshot(alone)) < 1e-3);
    CHECK(difference(snapshot(net), snapshot(Net(torch::kCPU))) > 0.1);
  });
}

TEST_CASE("a TorchScript module trains, and its buffer follows although the script replaces it") {
  run(2, [](Group& group) {
    const torch::TensorOptions here(accel::torch_device(group));
    torch::jit::Module module("Counter");
    module.register_parameter("weight", torch::zeros(1, here.requires_grad(true)), false);
    module.register_buffer("seen", torch::zeros(1, here));
    module.register_buffer("previous", torch::zeros(1, here));
    module.register_buffer("input", torch::zeros(1, here));
    module.define(
        "def forward(self, x):\n  self.previous = self.input\n  self.input = x\n  self.seen = self.seen + x\n  return "
        "(self.weight * x).sum()\n");
    Parallel ddp(group, module);
    optim::SGD optimizer(std::vector{module.attr("weight").toTensor()}, 1.0);
    for (int step = 0; step < 4; ++step) {
      module.forward({torch::full(1, 1 + 2 * group.rank(), here.dtype(torch::kFloat))}).toTensor().backward();
      ddp.step(optimizer);
    }
    const Tensor seven = torch::full(1, 7.0, here);
    for (const Tensor& input : {seven, seven * -1}) {
      (void)module.forward({input});
      ddp.sync_buffers();
    }
    CHECK((seven.item<double>() == 7 && module.attr("previous").toTensor().item<double>() == 7));
    CHECK(module.attr("weight").toTensor().item<double>() == -4 * group.size());
    CHECK(module.attr("seen").toTensor().item<double>() == 4);
  });
}

TEST_CASE("a graph from before an update is refused, and afterwards the module trains alone") {
  run(1, [](Group& group) {
    Scalar model(group);
    Tensor later;
    {
      Parallel ddp(group, model);
      accel::Sgd optimizer(ddp);
      const Tensor stale = model.weight.pow(2).sum();
      model.loss(1).backward();
      ddp.step(optimizer);
      check_throws<std::exception>([&] { stale.backward(); }, {"modified by an inplace operation"});
      later = model.loss(3);
      model.loss(1).backward();
    }
    later.backward();
    CHECK(model.weight.grad().item<double>() == 3);
  });
}

#ifdef ACCEL_TESTS_ON_GPU
TEST_CASE("the group follows libtorch's current stream") {
  run(2, [](Group& group) {
    Net alone(accel::torch_device(group));
    train_alone(alone, *make_optimizer("AdamW", alone.parameters()), 6);
    Net net(accel::torch_device(group));
    Parallel ddp(group, net, {.buckets = {.bytes = 512}});
    accel::AdamW optimizer(ddp, {.lr = 1e-2, .epsilon = 1e-3});
    train(ddp, net, 0, 3, [&](auto&) { ddp.step(optimizer); });
    group.synchronize();
    const c10::cuda::CUDAStream side = c10::cuda::getStreamFromPool();
    const c10::StreamGuard guard(side);
    train(ddp, net, 3, 6, [&](auto&) { ddp.step(optimizer); });
    CHECK(group.stream().get() == side.stream());
    CHECK(difference(snapshot(net), snapshot(alone)) < 1e-5);
  });
}
#endif

}  // namespace test::in_torch
