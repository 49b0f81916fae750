/// @file
/// Trains a small transformer on every GPU, or else on every core, then generates its test set and scores it.

#include <accel/ddp.hpp>

#include <algorithm>
#include <cstddef>
#include <string>
#include <variant>
#include <vector>

#include "cpu/operations.hpp"
#include "model/saved_model.hpp"
#include "report/journal.hpp"
#include "report/report.hpp"
#include "task.hpp"

#ifdef ACCEL_WITH_NCCL
#include "cuda/operations.hpp"
#endif

namespace seq2seq {
namespace {

/// Generates the test words' targets, and scores them on the main rank.
void evaluate(auto& group, Model& model, const Task& task, Report& report, auto interrupted) {
  const auto shard = accel::eval_shard(group, task.data.test.size(), task.eval_batch);
  std::vector<Tokens> mine;
  for (const auto& batch : shard.batches()) {
    if (interrupted()) return;
    for (Tokens& tokens : model.generate(task.data.test_sources, batch.indices())) mine.push_back(std::move(tokens));
  }
  report.finish(accel::gather_for_eval(group, shard, mine, {.root = 0}));  // Each word once, in order.
}

void train(auto& group, Model& model, const Task& task, const Options& options, Report& report) {
  const accel::DistributedSampler sampler(group, {.size = task.data.train.size(),
                                                  .global_batch = options.global_batch,
                                                  .micro_batch = task.micro_batch,
                                                  .seed = options.seed,
                                                  .fixed_micro_batches = options.reproducible});
  const std::size_t total_steps = options.epochs * sampler.steps_per_epoch();
  const std::size_t last_step = std::min(total_steps, options.max_steps);
  const std::size_t warmup = std::min<std::size_t>(200, total_steps / 2);

  const bool fp16 = options.precision == accel::DataType::f16;
  accel::DataParallel ddp(group, model.weights().parameters(),
                          {.scaler = fp16 ? accel::LossScaler::dynamic() : accel::LossScaler::off(),
                           .clip_norm = 1.0,
                           .sharded = options.sharded,
                           .reproducible = options.reproducible});
  accel::AdamW optimizer(ddp, {.lr = accel::WarmupLinear{options.learning_rate, warmup, total_steps}, .beta2 = 0.98});
  accel::Checkpoints checkpoints(ddp, optimizer,
                                 {.directory = options.out.checkpoints, .every = options.checkpoint_every});
  Journal journal(report, sampler, ddp, optimizer, checkpoints);

  const std::size_t first_step = checkpoints.resume(sampler);
  report.start_training(last_step);
  for (const auto& step : sampler.steps(first_step, last_step)) {
    for (const auto& batch : step) {  // This rank's share: there may be none.
      auto pass = ddp.backward_pass(batch);
      model.forward(task.data.train, batch.indices(), step.epoch());
      model.backward(pass);  // Buckets of gradients leave as they fill.
    }
    ddp.step(optimizer);  // Divides by the global token count, unscales, checks, clips and updates.
    journal.after(step);
    if (step.ends_epoch()) report.show_samples(step.epoch(), model);
    if (checkpoints.after(step).stopping) return report.stop(model);  // Saves when due, or when a signal asks to stop.
  }
  if (first_step < last_step) checkpoints.save();
  report.save_model(model);
  evaluate(group, model, task, report, [&] { return checkpoints.interrupted(); });
}

/// How the run that is resumed read its data. Hosts need not share a folder, so any one of them may know.
std::string resumed_reading(auto& group, const Options& options) {
  std::string mine = options.eval_only ? "" : reading_in_checkpoints(options.out.checkpoints);
  if (group.world().local_size == group.size()) return mine;
  for (const auto& found : group.gather(mine)) {
    if (!found.empty()) return {found.begin(), found.end()};
  }
  return "";
}

void run(auto& group, const Options& options) {
  const Task task = load_task(options, resumed_reading(group, options), group.size(), group.device().host_memory);
  GroupStorage storage(group);
  const auto operations = make_operations(group.device(), group.stream(), options.precision);
  Model model(*operations, storage, task.model);
  if (options.init) model.weights().upload(task.first_weights);

  Report report(options, task, group.world(), accel::output_is_terminal());
  if (options.eval_only) return evaluate(group, model, task, report, [] { return false; });
  train(group, model, task, options, report);
}

}  // namespace
}  // namespace seq2seq

int main(int argc, char** argv) {
  const auto parsed = seq2seq::parse_options(argc, argv);
  if (const int* status = std::get_if<int>(&parsed)) return *status;
  return accel::launch<accel::Nccl, accel::Shm, accel::Gloo>(
      argc, argv, [&](auto& group) { seq2seq::run(group, std::get<seq2seq::Options>(parsed)); });
}
