/// @file
/// A small conv net, its data, and ranks as threads. Few cases need their rank count, so most run on one GPU too.
#pragma once

#include <accel/torch.hpp>

#include <support/captured_log.hpp>
#include <support/errors.hpp>
#include <support/scratch.hpp>
#include <support/torch.hpp>

#include <algorithm>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace test::in_torch {

namespace nn = torch::nn;
namespace optim = torch::optim;
using accel::UsageError;
using torch::Tensor;

#ifdef ACCEL_TESTS_ON_GPU
using Backend = accel::Nccl;
inline constexpr bool on_gpu = true;
inline int ranks_for(int wanted) { return std::min(wanted, static_cast<int>(torch::cuda::device_count())); }
#else
using Backend = accel::Shm;
inline constexpr bool on_gpu = false;
inline int ranks_for(int wanted) { return wanted; }
#endif

using Group = accel::ProcessGroup<Backend>;
using Parallel = accel::TorchParallel<Backend>;
using Checkpoints = accel::Checkpoints<Backend>;

/// Ranks are threads, which share libtorch's generator.
inline void run(int ranks, FunctionRef<void(Group&)> body) {
  at::globalContext().setAllowTF32CuDNN(false);
  at::globalContext().setDeterministicCuDNN(true);
  accel::launch_threads<Backend>(ranks_for(ranks), [&](Group& group) { body(group); });
}

/// Values between -1 and 1 that depend on `key` alone.
inline Tensor values(at::IntArrayRef shape, std::uint64_t key) {
  return torch::rand(shape, at::detail::createCPUGenerator(key)) * 2 - 1;
}

/// Rows `indices` of 23 samples.
struct Samples {
  Tensor images, labels;

  Samples(const std::vector<std::size_t>& indices, torch::TensorOptions options) {
    const Tensor rows = torch::tensor(std::vector<std::int64_t>(indices.begin(), indices.end()), torch::kLong);
    images = (values({23, 3, 6, 5}, 1) + 0.5).index({rows}).to(options);
    labels = (rows % 4).to(options.device());
  }
};

struct NetOptions {
  bool norm = false;
  bool channels_last = false;
  double dropout = 0;
  torch::Dtype type = torch::kFloat;
  std::uint64_t key = 0;
};

struct Net : nn::Module {
  nn::Conv2d conv = register_module("conv", nn::Conv2d(nn::Conv2dOptions(3, 8, {3, 2}).bias(false)));
  accel::SyncBatchNorm norm = nullptr;
  nn::Linear hidden = register_module("hidden", nn::Linear(128, 16));
  nn::Linear head = register_module("head", nn::Linear(16, 4));
  Tensor spare = register_parameter("spare", torch::ones(5));
  double dropout;

  explicit Net(torch::Device device, const NetOptions& options = {}) : dropout(options.dropout) {
    const torch::NoGradGuard no_grad;
    std::uint64_t key = 100 * options.key + 10;
    for (const Tensor& tensor : parameters()) tensor.copy_(values(tensor.sizes(), ++key) * 0.2);
    if (options.norm) norm = register_module("norm", accel::SyncBatchNorm(8));
    to(device);
    for (const Tensor& tensor : parameters()) tensor.set_data(tensor.to(options.type));  // The statistics stay floats.
    if (!options.channels_last) return;
    conv->weight.set_data(conv->weight.contiguous(torch::MemoryFormat::ChannelsLast));
    hidden->weight.set_data(hidden->weight.t().contiguous().t());
  }

  Tensor loss(const std::vector<std::size_t>& indices) {
    const Samples samples(indices, head->weight.options());
    Tensor x = conv(samples.images);
    if (norm) x = norm(x);
    x = torch::dropout(torch::tanh(hidden(torch::tanh(x).flatten(1))), dropout, true);
    return torch::cross_entropy_loss(head(x).to(torch::kFloat), samples.labels);
  }
};

using Snapshot = std::map<std::string, Tensor>;

inline Snapshot snapshot(const nn::Module& module) {
  Snapshot all;
  for (const auto& item : module.named_parameters()) all[item.key()] = item.value().detach().cpu().clone();
  for (const auto& item : module.named_buffers()) all[item.key()] = item.value().cpu().clone();
  return all;
}

/// The largest, or NaN.
inline double difference(const Snapshot& a, const Snapshot& b) {
  Tensor worst = torch::zeros({}, torch::kDouble);
  for (const auto& [name, tensor] : a)
    worst = torch::maximum(worst, (tensor.to(torch::kDouble) - b.at(name).to(torch::kDouble)).abs().max());
  return worst.item<double>();
}

/// Every third step has 23 % 11 = 1 sample, so other ranks have no batch in it.
inline constexpr accel::SamplerOptions order{.size = 23, .global_batch = 11, .seed = 3};

inline std::vector<std::size_t> whole_batch(std::size_t step) {
  return accel::DistributedSampler(0, 1, order).step(step)[0].indices();
}

/// Makes the steps from `first` to `last` with `ddp.backward(loss, batch)`, and calls `end` for each.
inline void train(Parallel& ddp, Net& net, std::size_t first, std::size_t last,
                  FunctionRef<void(const accel::DistributedSampler::Step&)> end, std::size_t micro_batch = 0) {
  accel::SamplerOptions options = order;
  options.micro_batch = micro_batch;
  for (const auto step : accel::DistributedSampler(ddp.group(), options).steps(first, last)) {
    net.zero_grad();
    for (const auto batch : step) ddp.backward(net.loss(batch.indices()), batch);
    end(step);
  }
}

/// The same on one process with no accel.
inline void train_alone(Net& net, optim::Optimizer& optimizer, std::size_t steps, double clip = 1e9) {
  for (std::size_t step = 0; step < steps; ++step) {
    optimizer.zero_grad();
    net.loss(whole_batch(step)).backward();
    nn::utils::clip_grad_norm_(net.parameters(), clip);
    optimizer.step();
  }
}

/// One weight, whose gradient is the factor.
struct Scalar : nn::Module {
  Tensor weight;

  explicit Scalar(Group& group, torch::Dtype type = torch::kFloat)
      : weight(register_parameter("weight",
                                  torch::zeros(1, torch::TensorOptions(accel::torch_device(group)).dtype(type)))) {}

  [[nodiscard]] Tensor loss(double factor) const { return weight.sum() * factor; }
  [[nodiscard]] double value() const { return weight.item<double>(); }
};

/// The optimizers of libtorch, with all the state that each can have.
inline std::unique_ptr<optim::Optimizer> make_optimizer(const std::string& name, const std::vector<Tensor>& tensors) {
  if (name == "Adam") return std::make_unique<optim::Adam>(tensors, optim::AdamOptions(1e-2).amsgrad(true).eps(1e-3));
  if (name == "AdamW") return std::make_unique<optim::AdamW>(tensors, optim::AdamWOptions(1e-2).eps(1e-3));
  if (name == "Adagrad")
    return std::make_unique<optim::Adagrad>(tensors,
                                            optim::AdagradOptions(2e-2).initial_accumulator_value(0.1).lr_decay(0.1));
  if (name == "RMSprop")
    return std::make_unique<optim::RMSprop>(tensors,
                                            optim::RMSpropOptions(1e-3).momentum(0.5).centered(true).eps(1e-2));
  return std::make_unique<optim::SGD>(tensors, optim::SGDOptions(0.1).momentum(0.9).dampening(0.3).weight_decay(0.01));
}
inline const std::vector<std::string> optimizer_names{"SGD", "Adam", "AdamW", "Adagrad", "RMSprop"};

}  // namespace test::in_torch
