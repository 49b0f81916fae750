// The code of docs/checkpoints.md.
#include <accel/ddp.hpp>

#include <cstddef>
#include <limits>

namespace snippets::checkpoints {

using Group = accel::ProcessGroup<accel::Shm>;
using Ddp = accel::DataParallel<accel::Shm>;
using AdamW = accel::AdamW<accel::Shm>;

void train(Ddp& ddp, AdamW& optimizer, const accel::DistributedSampler& sampler) {
  accel::Checkpoints checkpoints(ddp, optimizer, {.directory = "checkpoints", .every = 100});
  const std::size_t first = checkpoints.resume(sampler);  // 0 if there is no checkpoint yet.

  for (const auto& step : sampler.steps(first, 250)) {
    // ...
    ddp.step(optimizer);
    if (checkpoints.after(step).stopping) return;  // Saves every 100 steps, and when a signal asks to stop.
  }
  checkpoints.save();  // Keeps the last step too.
}

std::size_t own_state(Ddp& ddp, AdamW& optimizer, const accel::DistributedSampler& sampler) {
  double best_loss = std::numeric_limits<double>::infinity();
  accel::Checkpoints checkpoints(ddp, optimizer, {.directory = "checkpoints", .every = 100});
  checkpoints.add_replicated("best_loss", best_loss);
  const std::size_t first = checkpoints.resume(sampler);  // Restores best_loss too.
  return first;
}

void gan(Ddp& generator, AdamW& generator_optimizer, Ddp& critic, AdamW& critic_optimizer) {
  accel::Checkpoints checkpoints(generator, generator_optimizer, {.directory = "checkpoints", .every = 100});
  checkpoints.add("critic", critic, critic_optimizer);
}

void phases(Group& group, Ddp& head, AdamW& head_optimizer, Ddp& whole, AdamW& whole_optimizer,
            const accel::DistributedSampler& sampler) {
  accel::Checkpoints checkpoints(group, {.directory = "checkpoints", .every = 100});
  checkpoints.add("head", head, head_optimizer);
  checkpoints.add("whole", whole, whole_optimizer);
  for (const auto& step : sampler.steps(checkpoints.resume(sampler), 5000)) {
    auto& ddp = step.index() < 1000 ? head : whole;
    auto& optimizer = step.index() < 1000 ? head_optimizer : whole_optimizer;
    // ...
    ddp.step(optimizer);
    if (checkpoints.after(step).stopping) return;
  }
}

}  // namespace snippets::checkpoints
