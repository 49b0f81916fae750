// The code of docs/libtorch.md that is not in examples/libtorch. tests/torch compiles it.
#include <accel/torch.hpp>

#include <torch/torch.h>

namespace snippets::libtorch {

int five_lines(int argc, char** argv, torch::nn::Linear& model, const torch::Tensor& inputs) {
  const auto dataset =
      torch::data::datasets::TensorDataset(inputs).map(torch::data::transforms::Stack<torch::data::TensorExample>());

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
  });
}

void options(accel::ProcessGroup<accel::Shm>& group, torch::nn::Linear& model) {
  accel::TorchParallel ddp(group, model, {.clip_norm = 1.0, .sharded = true});
}

void count_tokens(accel::TorchParallel<accel::Shm>& ddp, const torch::Tensor& logits, const torch::Tensor& labels) {
  const torch::Tensor loss = torch::cross_entropy_loss(logits, labels);  // Ignores the label -100, for padding.
  ddp.backward(loss, labels.ne(-100).sum());
}

}  // namespace snippets::libtorch
