// An ordinary libtorch image classifier, made data-parallel. The lines that differ are marked "accel".
//   classifier DATA OUT [STEPS]    DATA is a folder with the unpacked files of Fashion-MNIST
#include <accel/torch.hpp>

#include <torch/torch.h>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <string>
#include <vector>

namespace {

namespace nn = torch::nn;

nn::Sequential make_model() {
  nn::Sequential model;
  for (const auto& [in, out] : {std::pair{1, 16}, {16, 32}}) {
    model->push_back(nn::Conv2d(nn::Conv2dOptions(in, out, 3).padding(1).bias(false)));
    model->push_back(accel::SyncBatchNorm(out));  // accel, for nn::BatchNorm2d
    model->push_back(nn::ReLU());
    model->push_back(nn::MaxPool2d(2));
  }
  model->extend(*nn::Sequential(nn::Flatten(), nn::Dropout(0.25), nn::Linear(32 * 7 * 7, 10)));
  return model;
}

template <class Group>
void evaluate(Group& group, nn::Sequential& model, const torch::data::datasets::MNIST& test) {
  const torch::NoGradGuard no_grad;
  model->eval();
  std::int64_t right = 0;
  for (const accel::EvalShard part : accel::eval_shard(group, test.size().value(), 500).batches()) {
    const std::vector<std::size_t> mine = part.indices();
    const torch::Tensor images =
        test.images().index({torch::tensor(std::vector<std::int64_t>(mine.begin(), mine.end()))});
    const torch::Tensor guesses = model->forward(images.to(accel::torch_device(group))).argmax(1);
    const torch::Tensor labels = test.targets().slice(0, part.first(), part.last());
    right += accel::gather_for_eval(group, part, guesses).eq(labels).sum().template item<std::int64_t>();
  }
  if (group.is_main()) std::printf("%ld of %zu test images are right\n", right, test.size().value());
}

}  // namespace

int main(int argc, char** argv) {
  const std::string steps_text = argc == 4 ? argv[3] : "938";  // Two epochs.
  if (argc < 3 || argc > 4 || steps_text.empty() || steps_text.size() > 9 ||
      steps_text.find_first_not_of("0123456789") != std::string::npos) {
    return std::fputs("usage: classifier DATA OUT [STEPS]\n", stderr), 2;
  }
  const std::string data = argv[1];
  const std::string out = argv[2];
  return accel::launch<accel::Nccl, accel::Shm, accel::Gloo>(argc, argv, [&](auto& group) {  // accel
    using torch::data::datasets::MNIST;
    torch::manual_seed(static_cast<std::uint64_t>(group.rank()));  // So that the ranks' dropout differs.
    const torch::Device device = accel::torch_device(group);       // accel
    nn::Sequential model = make_model();
    model->to(device);
    accel::TorchParallel ddp(group, model);  // accel
    torch::optim::AdamW optimizer(model->parameters(), 3e-3);
    torch::optim::StepLR scheduler(optimizer, 400, 0.3);

    const MNIST train(data);
    const accel::DistributedSampler sampler(group, {.size = train.size().value(), .global_batch = 128});  // accel
    accel::Checkpoints checkpoints(ddp, optimizer, {.directory = out + "/checkpoints", .every = 200});
    checkpoints.add("scheduler", scheduler);
    const std::size_t first = checkpoints.resume(sampler);
    accel::TorchLoader loader(MNIST(train).map(torch::data::transforms::Stack<>()), sampler, first);  // accel

    for (const auto step : sampler.steps(first, std::stoul(steps_text))) {
      optimizer.zero_grad();
      for (const auto batch : step) {
        const auto [images, labels] = loader.next();
        const torch::Tensor loss = torch::cross_entropy_loss(model->forward(images.to(device)), labels.to(device));
        ddp.backward(loss, batch);  // accel, for loss.backward()
      }
      ddp.step(optimizer);  // accel, for optimizer.step()
      scheduler.step();
      if (step.index() % 100 == 0 && group.is_main())
        std::printf("step %3zu  loss %.3f\n", step.index(), ddp.status().loss);
      if (checkpoints.after(step).stopping) return;
    }
    checkpoints.save();
    accel::save_weights(ddp, out + "/model.safetensors");
    evaluate(group, model, MNIST(data, MNIST::Mode::kTest));
  });
}
