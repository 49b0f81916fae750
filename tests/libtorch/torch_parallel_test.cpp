#include <torch_parallel.hpp>

#include <torch/optim/sgd.h>
#undef CHECK  // libtorch's logging has one too.

#include <support/errors.hpp>

#include <doctest/doctest.h>

namespace test::libtorch {

using Group = accel::ProcessGroup<accel::Shm>;

/// Its loss is `x` times the sum of the weights that it uses.
struct Model : torch::nn::Module {
  torch::Tensor first = register_parameter("first", torch::zeros({2, 32}));
  torch::Tensor second = register_parameter("second", torch::zeros({32, 2}).t());

  torch::Tensor loss(double x, bool both = true) { return (both ? first + second : first).sum() * x; }
};

bool all_equal(const torch::Tensor& tensor, double value) { return tensor.eq(value).all().item<bool>(); }

TEST_CASE("zero_grad() and a plain backward() are errors") {
  accel::launch_threads(1, [](Group& group) {
    Model model;
    TorchParallel ddp(group, model);
    check_throws<std::exception>([&] { model.loss(1).backward(); }, {"in place of loss.backward()"});
    model.zero_grad();
    check_throws<std::exception>([&] { ddp.backward(model.loss(1), 1); }, {"no longer where", "zero_grad()"});
  });
}

TEST_CASE("passes of any size accumulate, a rank may leave a tensor unused, and frozen ones stay") {
  accel::launch_threads(2, [](Group& group) {
    Model model;
    const auto frozen = model.register_parameter("frozen", torch::full({3}, 5.0 + group.rank()), false);
    TorchParallel ddp(group, model, {.scaler = accel::LossScaler::fixed(16)});
    torch::optim::SGD optimizer(model.parameters(), 1.0);
    for (int step = 1; step <= 2; ++step) {
      if (group.is_main()) ddp.backward(model.loss(8), 1, {.last = false});
      ddp.backward(group.is_main() ? model.loss(4) : model.loss(2, false), group.is_main() ? 3 : 4);
      ddp.step([&] { optimizer.step(); });
      CHECK(all_equal(model.first, -step * (8 + 12 + 8) / 8.0));
      CHECK(all_equal(model.second, -step * (8 + 12) / 8.0));
    }
    CHECK(all_equal(frozen, 5));
  });
}

TEST_CASE("buckets leave during the backward pass, even with a tensor that has two names") {
  accel::launch_threads(2, [](Group& group) {
    Model model;
    model.register_parameter("alias", model.first);
    TorchParallel ddp(group, model, {.buckets = {.bytes = 256}});
    const auto calls = [&] { return group.channel().control().newest_call().sequence; };
    const auto before = calls();
    ddp.backward(model.loss(group.rank()), 1);
    CHECK(calls() - before == 2);
    ddp.step([&] { CHECK(all_equal(model.first.grad(), 0.5)); });
  });
}

TEST_CASE("the module can be trained alone afterwards") {
  Model model;
  accel::launch_threads(1, [&](Group& group) { const TorchParallel ddp(group, model); });
  model.loss(3).backward();
  CHECK(all_equal(model.first.grad(), 3));
}

}  // namespace test::libtorch
