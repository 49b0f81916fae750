// accel's half of against_python.py, which runs these cases and judges the files that they write.
#include "support.hpp"

#include <cstdlib>

namespace test::in_torch {

/// As the script's.
struct Tied : nn::Module {
  nn::Embedding embedding = register_module("embedding", nn::Embedding(50, 16));
  nn::Conv2d conv = register_module("conv", nn::Conv2d(nn::Conv2dOptions(16, 8, 2).bias(false)));
  nn::BatchNorm2d norm = register_module("norm", nn::BatchNorm2d(8));
  nn::Linear project = register_module("project", nn::Linear(32, 16));
  nn::Linear head = register_module("head", nn::Linear(nn::LinearOptions(16, 50).bias(false)));
  Tensor allowed = register_buffer("allowed", torch::zeros(50, torch::kBool));
  Tensor offsets = register_buffer("offsets", torch::zeros(9, torch::kShort));

  Tied() {
    head->weight = embedding->weight;
    conv->weight.set_data(conv->weight.contiguous(torch::MemoryFormat::ChannelsLast));
  }

  Tensor forward(const Tensor& tokens) {
    const Tensor grid = embedding((tokens + offsets) % 50).view({-1, 3, 3, 16}).permute({0, 3, 1, 2});
    return head(project(torch::gelu(norm(conv(grid))).flatten(1))) * allowed;
  }
};

TEST_CASE("against Python" * doctest::skip()) {
  const std::string folder = std::getenv("ACCEL_TESTS_FOLDER");  // NOLINT(concurrency-mt-unsafe)
  const Tensor tokens = torch::jit::load(folder + "/data.pt").attr("tokens").toTensor();
  for (const std::string kind : {"nn", "script"}) {
    run(2, [&](Group& group) {
      Tied model;
      torch::jit::Module script = torch::jit::load(folder + "/model.pt");
      Parallel ddp(group, kind == "nn" ? accel::detail::AnyTorchModule(model) : script,
                   {.clip_norm = 1.0, .sharded = kind == "nn"});
      if (kind == "nn") (void)accel::load_weights(ddp, folder + "/start.safetensors");
      std::vector<Tensor> tensors = model.parameters();
      if (kind == "script") {
        tensors.clear();
        for (const Tensor& tensor : script.parameters()) tensors.push_back(tensor);
      }
      optim::AdamW optimizer(tensors, optim::AdamWOptions(1e-2).eps(1e-6));
      optim::StepLR scheduler(optimizer, 20, 0.5);
      Checkpoints checkpoints(ddp, optimizer, {.directory = folder + '/' + kind});
      checkpoints.add("scheduler", scheduler);
      for (auto step = static_cast<std::int64_t>(checkpoints.resume()); step < 50; ++step) {
        optimizer.zero_grad();
        for (const Tensor& batch : tokens[step][group.rank()].unbind()) {
          const Tensor scores = kind == "nn" ? model.forward(batch) : script.forward({batch}).toTensor();
          (torch::cross_entropy_loss(scores, batch.select(1, 0)) / 2).backward();
        }
        ddp.step(optimizer);
        scheduler.step();
      }
      checkpoints.save();
      accel::save_weights(ddp, folder + '/' + kind + ".safetensors");
      CHECK(ddp.status().updates == 49);
    });
  }
}

}  // namespace test::in_torch
