// An ordinary libtorch program, made data-parallel. The lines that this took are marked "accel".
//   libtorch_ddp [FILE]    trains for 20 steps, and saves the weights and buffers by name
#include "torch_parallel.hpp"

#include <torch/torch.h>

#include <cstdio>
#include <fstream>

namespace {

constexpr std::int64_t vocabulary = 50;
constexpr std::int64_t context = 4;
constexpr std::int64_t width = 32;
constexpr std::int64_t samples = 640;
constexpr std::int64_t batch_size = 16;  // On each rank.

/// Predicts a token from the four before it. The output layer is the embedding.
struct Model : torch::nn::Module {
  torch::nn::Embedding embedding = register_module("embedding", torch::nn::Embedding(vocabulary, width));
  torch::nn::Linear mix =
      register_module("mix", torch::nn::Linear(torch::nn::LinearOptions(context* width, 2 * width).bias(false)));
  torch::nn::BatchNorm1d norm = register_module("norm", torch::nn::BatchNorm1d(2 * width));
  torch::nn::Linear project = register_module("project", torch::nn::Linear(2 * width, width));

  torch::Tensor forward(const torch::Tensor& tokens) {
    return torch::linear(project(torch::gelu(norm(mix(embedding(tokens).flatten(1))))), embedding->weight);
  }
};

void save(const Model& model, const char* path) {
  c10::Dict<std::string, torch::Tensor> state;
  for (const auto& item : model.named_parameters()) state.insert(item.key(), item.value().detach());
  for (const auto& item : model.named_buffers()) state.insert(item.key(), item.value());
  const std::vector<char> bytes = torch::pickle_save(state);
  std::ofstream file(path, std::ios::binary);
  TORCH_CHECK(file.write(bytes.data(), std::ssize(bytes)).flush(), "cannot write ", path);
}

}  // namespace

int main(int argc, char** argv) {
  return accel::launch<accel::Shm>(argc, argv, [&](auto& group) {  // accel
    torch::manual_seed(0);
    const torch::Tensor tokens = torch::randint(vocabulary, {samples, context}, torch::kLong);
    const torch::Tensor labels = tokens.select(1, 0);

    torch::manual_seed(1 + static_cast<std::uint64_t>(group.rank()));  // Rank 0's weights will win.
    Model model;
    TorchParallel ddp(group, model, {.clip_norm = 1.0, .buckets = {.bytes = 8192}});  // accel
    torch::optim::AdamW optimizer(model.parameters(), torch::optim::AdamWOptions(1e-2));

    for (std::uint64_t epoch = 0, step = 0; step < 20; ++epoch) {
      const auto mine =
          accel::torch_sampler_order(group.rank(), group.size(), {.size = samples, .epoch = epoch});  // accel
      for (const auto& batch : torch::tensor(std::vector<std::int64_t>(mine.begin(), mine.end())).split(batch_size)) {
        if (batch.size(0) < 2 || step == 20) break;  // BatchNorm needs two samples.
        const auto loss = torch::cross_entropy_loss(model.forward(tokens.index({batch})), labels.index({batch}));
        ddp.backward(loss, batch.size(0));    // accel, for loss.backward()
        ddp.step([&] { optimizer.step(); });  // accel, for clipping, optimizer.step() and zero_grad()
        if (++step % 5 == 0 && group.is_main()) std::printf("step %2lu  loss %.4f\n", step, ddp.status().loss);
      }
    }
    ddp.sync_buffers();  // accel: before evaluating, all ranks get rank 0's BatchNorm statistics
    if (argc > 1 && group.is_main()) save(model, argv[1]);
  });
}
