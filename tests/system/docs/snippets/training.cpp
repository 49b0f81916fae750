// The code of docs/training.md.
#include <accel/ddp.hpp>

#include <cstddef>
#include <cstdio>
#include <vector>

namespace training {

using Group = accel::ProcessGroup<accel::Shm>;
using Ddp = accel::DataParallel<accel::Shm>;
using Optimizer = accel::Optimizer<accel::Shm>;

struct Model {
  float* weights;
  float* bias;
  float forward(const std::vector<std::size_t>& samples);
  void backward_bias(float scale, float* gradient);
  void backward_weights(float scale, float* gradient);
  void forward_backward(const std::vector<std::size_t>& samples, const accel::BackwardPass<accel::Shm>& pass);
};

struct Loader {
  [[nodiscard]] bool has_next() const;
  std::vector<std::size_t> next();
};

void train(Group& group, Model& model) {
  const std::vector<accel::Parameter> parameters{
      {.name = "weights", .shape = {10, 784}, .data = model.weights},
      {.name = "bias", .shape = {10}, .data = model.bias, .weight_decay = 0.0F},
  };
  accel::DataParallel ddp(group, parameters, {.clip_norm = 1.0});

  accel::AdamW optimizer(ddp, {.lr = 1e-3});
  const accel::DistributedSampler sampler(group, {.size = 60000, .global_batch = 256, .micro_batch = 32});
  for (const auto& step : sampler.steps(0, 1000)) {
    for (const auto& batch : step) {
      const auto pass = ddp.backward_pass(batch);
      pass.loss(model.forward(batch.indices()));              // The sum of the samples' losses.
      model.backward_bias(*pass.loss_scale(), pass.grad(1));  // Adds into the gradient.
      pass.ready(1);
      model.backward_weights(*pass.loss_scale(), pass.grad(0));
      pass.ready(0);
    }
    ddp.step(optimizer);
  }
}

void accumulate(Group& group, Ddp& ddp, Optimizer& optimizer, Model& model, Loader& loader) {
  while (group.any(loader.has_next())) {  // True while any rank has data left.
    for (int i = 0; i < 4 && loader.has_next(); ++i) {
      const auto samples = loader.next();
      const auto pass = ddp.backward_pass({.last = i == 3});
      pass.count(samples.size());
      model.forward_backward(samples, pass);
    }
    ddp.step(optimizer);
  }
}

void schedule(Ddp& ddp) {
  accel::AdamW optimizer(ddp, {.lr = accel::WarmupCosine{.peak = 1e-3, .warmup = 100, .total = 1000}});
}

void own_optimizer(Ddp& ddp, Model& model) {
  ddp.step([&] {
    for (std::size_t i = 0; i < 7840; ++i) model.weights[i] -= 0.1F * ddp.grad(0)[i];
    for (std::size_t i = 0; i < 10; ++i) model.bias[i] -= 0.1F * ddp.grad(1)[i];
  });
}

void veto(Ddp& ddp, Optimizer& optimizer) {
  ddp.finish();
  if (ddp.status().norm > 100) {
    ddp.discard();
  } else {
    ddp.apply(optimizer);
  }
}

void log_steps(Group& group, Ddp& ddp, Optimizer& optimizer) {
  ddp.on_status([&](const accel::StepStatus& status) {
    if (group.is_main()) std::printf("loss %g, rate %g\n", status.loss, optimizer.learning_rate(status.updates));
  });
}

int overlap_on_one_host(int argc, char** argv, void (*body)(Group&)) {
  return accel::launch(argc, argv, body, {.cpu = {.communication_worker = true}});
}

}  // namespace training
