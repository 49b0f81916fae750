// Every public name of <accel/torch.hpp>. Add to this file, and never change what is in it.
#include <accel/torch.hpp>

#include <support/scratch.hpp>
#include <support/torch.hpp>
#include <support/variable.hpp>

#include <array>
#include <cstddef>
#include <string>
#include <vector>

namespace test::api_torch {

/// The manual's five lines.
int five_lines(int argc, char** argv) {
  using torch::data::TensorExample;
  const auto dataset = torch::data::datasets::TensorDataset(torch::linspace(-1, 1, 64).view({64, 1}))
                           .map(torch::data::transforms::Stack<TensorExample>());
  torch::nn::Linear model(1, 1);
  return accel::launch<accel::Nccl, accel::Shm, accel::Gloo>(argc, argv, [&](auto& group) {  // 1
    const torch::Device device = accel::torch_device(group);                                 // 2
    model->to(device);
    accel::TorchParallel ddp(group, model);  // 3
    torch::optim::SGD optimizer(model->parameters(), 0.1);
    const accel::TorchSampler sampler({group, {.size = 64, .global_batch = 16}});  // 4
    const auto loader = torch::data::make_data_loader(dataset, sampler, {});
    for (int epoch = 0; epoch < 20; ++epoch) {
      for (const auto& batch : *loader) {
        optimizer.zero_grad();
        const torch::Tensor x = batch.data.to(device);
        torch::mse_loss(model->forward(x), 2 * x).backward();
        ddp.step(optimizer);  // 5
      }
    }
    return model->weight.sub(2).abs().item<double>() < 0.05 ? 0 : 1;
  });
}

TEST_CASE("five lines make a trainer data-parallel") {
  const Variable one_rank("ACCEL_NPROC", "1");
  std::string name = "five_lines";
  std::array<char*, 2> arguments{name.data(), nullptr};
  CHECK(five_lines(1, arguments.data()) == 0);
}

TEST_CASE("a libtorch program with every name") {
  const Scratch folder;
  accel::launch_threads(2, [&](accel::ProcessGroup<accel::Shm>& group) {
    torch::nn::Sequential model(torch::nn::Linear(2, 3), accel::SyncBatchNorm(3));
    model->to(accel::torch_device(group));
    const accel::TorchOptions options{.scaler = accel::LossScaler::off(),
                                      .clip_norm = 1,
                                      .buckets = {},
                                      .sharded = true,
                                      .check_replicas_every = 1,
                                      .accumulates = true};
    accel::TorchParallel ddp(group, model, options);
    const accel::SyncBatchNormImpl& norm = model->at<accel::SyncBatchNormImpl>(1);
    torch::optim::Adam optimizer(model->parameters());
    torch::optim::StepLR scheduler(optimizer, 1);
    accel::Checkpoints checkpoints(ddp, optimizer, {.directory = folder / "run"});
    checkpoints.add("scheduler", scheduler);
    accel::Checkpoints named(group, {.directory = folder / "named", .stop_on_signals = false});
    named.add("model", ddp, optimizer);

    const accel::DistributedSampler sampler(group, {.size = 8, .global_batch = 4});
    const auto data = [] {
      return torch::data::datasets::TensorDataset(torch::arange(16.F).view({8, 2}))
          .map(torch::data::transforms::Stack<torch::data::TensorExample>());
    };
    const std::size_t first = checkpoints.resume(sampler);
    const auto plain = torch::data::make_data_loader(data(), accel::TorchSampler(sampler, first), {});
    for (const auto& batch : *plain) {
      ddp.backward(model->forward(batch.data).sum(), accel::TorchPassOptions{.last = false});
      model->forward(batch.data).sum().backward();
      ddp.step(optimizer);
    }
    accel::TorchLoader loader(data(), sampler, 2, torch::data::DataLoaderOptions());
    const torch::Tensor inputs = loader.next().data;
    ddp.backward(model->forward(inputs).mean(), 2);
    ddp.backward(model->forward(inputs).mean(), torch::tensor(2), {.last = false});
    ddp.backward(model->forward(inputs).mean(), sampler.step(2)[0]);
    ddp.finish();
    ddp.apply(optimizer);
    CHECK_FALSE(checkpoints.after(sampler.step(2)).stopping);
    accel::save_weights(ddp, folder / "model");
    CHECK(accel::load_weights(ddp, folder / "model").missing.empty());
    CHECK(norm.num_batches_tracked.item<int>() == 7);

    accel::all_reduce(group, inputs, accel::ReduceOp::mean);
    accel::broadcast(group, inputs, 0);
    CHECK(torch::equal(accel::reduce_scatter(group, accel::all_gather(group, inputs), accel::ReduceOp::max), inputs));
    CHECK(accel::gather(group, inputs, 0).size() == (group.is_main() ? 2 : 0));
    const accel::EvalShard shard = accel::eval_shard(group, 4);
    CHECK(accel::gather_for_eval(group, shard, inputs).size(0) == 4);
    CHECK(accel::gather_for_eval(group, shard, inputs.unbind()).size() == 4);
    CHECK(accel::gather_for_eval(group, shard.indices(), inputs).outputs.size() == 4);
    CHECK(accel::gather_for_eval(group, shard.indices(), inputs.unbind()).indices.size() == 4);
  });
}

}  // namespace test::api_torch
