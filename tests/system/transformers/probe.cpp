// Shows what the t5 example computes but does not print. It takes the flags of t5. With --max-steps it writes the
// samples of each step to steps.txt, and otherwise the gradient of the mean loss over --data to gradients.safetensors.

#include <accel/ddp.hpp>

#include <cstdio>
#include <numeric>
#include <string>

#include "cpu/operations.hpp"
#include "data/files.hpp"
#include "model/group_storage.hpp"
#include "t5/task.hpp"

namespace seq2seq::t5 {
namespace {

void write_steps(const Task& task, const Options& options) {
  const accel::DistributedSampler sampler(0, 1, task.sampler, task.budget);
  std::string text;
  for (const auto& step : sampler.steps(0, options.max_steps.value_or(0))) {
    for (const auto& batch : step) {
      for (const std::size_t sample : batch.indices()) text += std::to_string(sample) + ' ';
    }
    text += '\n';
  }
  write_file(options.out.results + "/steps.txt", text);
}

void write_gradients(accel::ProcessGroup<accel::Shm>& group, const Task& task, const Options& options) {
  GroupStorage storage(group);
  const auto operations = make_operations(group.device(), group.stream(), options.precision);
  Model model(*operations, storage, task.architecture, task.model);
  accel::DataParallel ddp(group, model.parameters(), {.units = model.units()});
  model.attach(ddp);
  task.pretrained.check(accel::load_weights(ddp, options.model, task.pretrained.load_options()));

  const accel::DistributedSampler sampler(group, {.global_batch = task.train.size()},
                                          {.lengths = task.budget.lengths, .pass = task.budget.pass});
  for (const auto& batch : sampler.step(0)) {
    auto pass = ddp.backward_pass(batch);
    model.forward(task.train, batch.indices(), 0);
    model.backward(pass);
  }
  ddp.step([&] {
    for (const accel::Slice& slice : ddp.shard().slices) {
      std::copy_n(ddp.shard_grad(slice), slice.count, ddp.shard_weights(slice));
    }
  });
  accel::save_weights(ddp, options.out.results + "/gradients.safetensors",
                      {.metadata = {{"loss", std::to_string(ddp.status().loss)}}});
}

}  // namespace
}  // namespace seq2seq::t5

int main(int argc, char** argv) {
  const auto parsed = seq2seq::t5::parse_options(argc, argv);
  if (const int* status = std::get_if<int>(&parsed)) return *status;
  return accel::launch(argc, argv, [&](auto& group) {
    const auto& options = std::get<seq2seq::t5::Options>(parsed);
    const seq2seq::t5::Task task(options, group.size(), true);
    if (!options.max_steps) return seq2seq::t5::write_gradients(group, task, options);
    if (!group.is_main()) return;
    seq2seq::prepare_folder(options.out.results);
    seq2seq::t5::write_steps(task, options);
  });
}
