// The code of docs/fine-tuning.md.
#include <accel/ddp.hpp>

#include <cstddef>
#include <vector>

namespace snippets::fine_tuning {

using Group = accel::ProcessGroup<accel::Shm>;
using Ddp = accel::DataParallel<accel::Shm>;
using AdamW = accel::AdamW<accel::Shm>;
using Checkpoints = accel::Checkpoints<accel::Shm>;

struct Model {
  std::vector<accel::Parameter> parameters();
};

void start(Group& group, Model& model) {
  std::vector<accel::Parameter> parameters = model.parameters();
  for (accel::Parameter& parameter : parameters) {
    if (parameter.name.starts_with("encoder.")) parameter.lr_scale = 0.1F;
  }
  accel::DataParallel ddp(group, parameters);
  accel::load_weights(ddp, "pretrained");
  accel::AdamW optimizer(ddp, {.lr = 1e-3});
}

void halve_the_rate(AdamW& optimizer) {
  // The factor is 1 at first.
  optimizer.set_lr_scale(optimizer.lr_scale() / 2);
}

void head_first(Ddp& ddp, AdamW& optimizer, Checkpoints& checkpoints, const accel::DistributedSampler& sampler) {
  const std::vector<std::size_t> body{0, 1, 2};  // Positions in the list of parameters.
  ddp.freeze(body);
  for (const auto& step : sampler.steps(checkpoints.resume(sampler), 5000)) {
    if (step.index() == 1000) ddp.unfreeze(body);
    // ...
    ddp.step(optimizer);
    if (checkpoints.after(step).stopping) return;
  }
}

void skip_unused(Group& group, Model& model) {
  // As in PyTorch, a parameter that got no gradient is not updated.
  accel::DataParallel ddp(group, model.parameters(), {.skip_unused = true});
}

void two_optimizers(Ddp& ddp, const std::vector<std::size_t>& vectors, const std::vector<std::size_t>& matrices) {
  accel::AdamW adamw(ddp, {.lr = 3e-4, .parameters = vectors});
  accel::Sgd sgd(ddp, {.lr = 0.02, .momentum = 0.9, .parameters = matrices});
  accel::Checkpoints checkpoints(ddp, adamw, {.directory = "checkpoints", .every = 100});
  checkpoints.add(sgd);
  // ...
  ddp.step(adamw, sgd);
}

void larger_batch(Group& group, Checkpoints& checkpoints) {
  accel::DistributedSampler sampler(group, {.size = 10000, .global_batch = 64});  // It was 32.
  for (const auto& step : sampler.steps(checkpoints.resume_with_new(sampler), 5000)) {
    // ...
    if (checkpoints.after(step).stopping) return;
  }
}

std::size_t adapters(Ddp& ddp, AdamW& optimizer, const accel::DistributedSampler& sampler) {
  accel::load_weights(ddp, "pretrained", {.partial = true});  // The file does not have the adapter.
  accel::Checkpoints checkpoints(ddp, optimizer, {.directory = "checkpoints", .every = 100, .frozen_weights = false});
  const std::size_t first = checkpoints.resume(sampler);
  return first;
}

}  // namespace snippets::fine_tuning
