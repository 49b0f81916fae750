// What TorchParallel adds to a step of ResNet-18 on CPUs, in ms. ../peers/resnet_step_torch.py is its counterpart.
// The batch is tiny, because what is added does not depend on it, and the noise does.
#include "../common/measure.hpp"

#include <accel/torch.hpp>

#include <torch/torch.h>
#include <cstdio>
#include <vector>

namespace {

namespace nn = torch::nn;

nn::Sequential conv_and_norm(int in, int out, int size, int stride) {
  return nn::Sequential(nn::Conv2d(nn::Conv2dOptions(in, out, size).stride(stride).padding(size / 2).bias(false)),
                        nn::BatchNorm2d(out));
}

struct Block : nn::Module {
  nn::Sequential first, second, shortcut;

  Block(int in, int out)
      : first(register_module("first", conv_and_norm(in, out, 3, out / in))),
        second(register_module("second", conv_and_norm(out, out, 3, 1))),
        shortcut(
            register_module("shortcut", in == out ? nn::Sequential(nn::Identity()) : conv_and_norm(in, out, 1, 2))) {}

  torch::Tensor forward(const torch::Tensor& x) {
    return (second->forward(first->forward(x).relu()) + shortcut->forward(x)).relu();
  }
};

nn::Sequential resnet18() {
  nn::Sequential model = conv_and_norm(3, 64, 7, 2);
  model->extend(*nn::Sequential(nn::ReLU(), nn::MaxPool2d(nn::MaxPool2dOptions(3).stride(2).padding(1))));
  for (const int out : {64, 128, 256, 512})
    model->extend(*nn::Sequential(Block(out == 64 ? out : out / 2, out), Block(out, out)));
  model->extend(*nn::Sequential(nn::AdaptiveAvgPool2d(1), nn::Flatten(), nn::Linear(512, 1000)));
  return model;
}

}  // namespace

int main(int argc, char** argv) {
  return accel::launch(argc, argv, [](auto& group) {
    const torch::Tensor images = torch::randn({2, 3, 32, 32});
    const torch::Tensor labels = torch::randint(1000, {2}, torch::kLong);
    nn::Sequential plain = resnet18();
    nn::Sequential wrapped = resnet18();
    accel::TorchParallel ddp(group, wrapped);
    const auto options = torch::optim::SGDOptions(1e-3).momentum(0.9);
    torch::optim::SGD alone(plain->parameters(), options);
    torch::optim::SGD together(wrapped->parameters(), options);
    const auto time = [&](nn::Sequential& model, torch::optim::SGD& optimizer) {
      const double seconds = bench::seconds_for(group, [&] {
        optimizer.zero_grad();
        torch::cross_entropy_loss(model->forward(images), labels).backward();
        &optimizer == &alone ? (void)optimizer.step() : ddp.step(optimizer);
      });
      return 1e3 * group.all_reduce(seconds, accel::ReduceOp::max);
    };
    std::vector<double> local;
    std::vector<double> whole;
    for (int step = -5; step < 40; ++step) {
      const double without = time(plain, alone);
      const double with = time(wrapped, together);
      if (step >= 0) local.push_back(without), whole.push_back(with);
    }
    ddp.check_replicas();
    const double added = bench::median(whole) - bench::median(local);
    if (group.is_main())
      std::printf("added %.2f local %.2f whole %.2f\n", added, bench::median(local), bench::median(whole));
  });
}
