// The header that release 0.1 gave users to copy still works.
#include <accel/detail/comm/executor.hpp>

#include <torch_parallel.hpp>

#include <support/errors.hpp>
#include <support/scratch.hpp>
#include <support/torch.hpp>

#include <cmath>
#include <sstream>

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
      ddp.backward(model.loss(group.is_main() ? 8 : NAN), group.is_main() ? 1 : 0, {.last = false});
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
    const auto calls = [&] { return group.executor().context().position().calls; };
    const auto before = calls();
    ddp.backward(model.loss(group.rank()), 1);
    CHECK(calls() - before == 3);  // The ballot and two buckets.
    ddp.step([&] { CHECK(all_equal(model.first.grad(), 0.5)); });
  });
}

TEST_CASE("torch's optimizer can update this rank's shard alone") {
  accel::launch_threads(2, [](Group& group) {
    Model model;
    TorchParallel ddp(group, model, {.sharded = true});
    const std::vector<torch::Tensor> mine = ddp.shard_views();
    CHECK((mine.size() == 1 && mine[0].numel() == 64));
    torch::optim::SGD optimizer(mine, torch::optim::SGDOptions(1).momentum(0.5));
    for (int step = 0; step < 2; ++step) {
      ddp.backward(model.loss(1 + 2 * group.rank()), 1);
      ddp.step([&] { optimizer.step(); });
    }
    CHECK((all_equal(model.first, -5) && all_equal(model.second, -5)));
  });
}

TEST_CASE("a checkpoint carries torch's optimizer to another rank count") {
  const Scratch folder;
  const auto train = [&](int ranks, std::size_t steps, double expected) {
    accel::launch_threads(ranks, [&](Group& group) {
      Model model;
      TorchParallel ddp(group, model);
      torch::optim::SGD optimizer(model.parameters(), torch::optim::SGDOptions(1).momentum(0.5));
      accel::Checkpoints checkpoints(ddp, {.directory = folder.path(), .every = 1});
      const auto save = [&] {
        std::ostringstream bytes;
        if (group.is_main()) torch::save(optimizer, bytes);
        return bytes.str();
      };
      const auto load = [&](std::string_view bytes) { torch::load(optimizer, bytes.data(), bytes.size()); };
      checkpoints.add_bytes("optimizer", save, load);
      for (std::size_t step = checkpoints.resume(); step < steps; ++step) {
        ddp.backward(model.loss(static_cast<double>(4 + step)), 1);
        ddp.step([&] { optimizer.step(); });
        CHECK(checkpoints.after(step).saved);
        CHECK(step + 1 == steps);
      }
      CHECK(all_equal(model.second, expected));
    });
  };
  train(2, 1, -4);
  train(3, 2, -4 - (2 + 5));
}

TEST_CASE("the module can be trained alone afterwards") {
  Model model;
  accel::launch_threads(1, [&](Group& group) { const TorchParallel ddp(group, model); });
  model.loss(3).backward();
  CHECK(all_equal(model.first.grad(), 3));
}

}  // namespace test::libtorch
