/// @file
/// Trains a small transformer on every GPU, or else on every core, then generates its test set and scores it.

#include <accel/ddp.hpp>

#include <algorithm>
#include <cstddef>
#include <string>
#include <variant>
#include <vector>

#include "devices.hpp"
#include "flags.hpp"
#include "model/group_storage.hpp"
#include "report/journal.hpp"
#include "results.hpp"
#include "saved_model.hpp"
#include "transcribe.hpp"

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
  const auto all = accel::gather_for_eval(group, shard, mine, {.root = 0});  // Each word once, in order.
  if (group.is_main()) report_scores(report, task.data, all);
}

void train(auto& ddp, Model& model, const Task& task, const Options& options, Report& report) {
  auto& group = ddp.group();
  const accel::DistributedSampler sampler(group, {.size = task.data.train.size(),
                                                  .global_batch = options.global_batch,
                                                  .micro_batch = task.micro_batch,
                                                  .seed = options.seed,
                                                  .fixed_micro_batches = options.reproducible});
  const std::size_t total_steps = options.epochs * sampler.steps_per_epoch();
  const std::size_t last_step = std::min(total_steps, options.max_steps);
  const std::size_t warmup = std::min<std::size_t>(200, total_steps / 2);

  accel::AdamW optimizer(ddp, {.lr = accel::WarmupLinear{options.learning_rate, warmup, total_steps}, .beta2 = 0.98});
  accel::Checkpoints checkpoints(ddp, optimizer,
                                 {.directory = options.out.checkpoints,
                                  .every = options.checkpoint_every,
                                  .background = options.background_saves,
                                  .by_rank = options.background_saves});
  keep_journal(report, sampler, ddp, optimizer, checkpoints);
  const auto save_model = [&] {
    accel::save_weights(ddp, options.out.model_file(), save_options(task.data.alphabets, task.reading));
    report.draw_losses();
  };

  const std::size_t first_step = checkpoints.resume(sampler);
  report.start_training(first_step, last_step, precision_name(options.precision),
                        std::to_string(options.global_batch) + " samples");
  ddp.settle();  // The statuses that a lost job had yet to report.
  for (const auto& step : sampler.steps(first_step, last_step)) {
    for (const auto& batch : step) {  // This rank's share: there may be none.
      auto pass = ddp.backward_pass(batch);
      model.forward(task.data.train, batch.indices(), step.epoch());
      model.backward(pass);  // Buckets of gradients leave as they fill.
    }
    ddp.step(optimizer);  // Divides by the global token count, unscales, checks, clips and updates.
    if (step.ends_epoch() && group.is_main()) show_samples(report, task.data, model, step.epoch());
    if (!checkpoints.after(step).stopping) continue;  // Saves when due, or when a signal asks to stop.
    if (options.model_on_stop) save_model();
    return;
  }
  if (first_step < last_step) checkpoints.save();
  save_model();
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
  Model model(*operations, storage, architecture_of(task.sizes), task.model);
  const bool fp16 = options.precision == accel::DataType::f16;
  accel::DataParallel ddp(group, model.parameters(),
                          {.scaler = fp16 ? accel::LossScaler::dynamic() : accel::LossScaler::off(),
                           .clip_norm = 1.0,
                           .sharded = options.sharded,
                           .reproducible = options.reproducible});
  if (options.init) require_whole(accel::load_weights(ddp, *options.init, {.partial = true}));

  Report report(options.out, task.experiment, group.world(), accel::output_is_terminal());
  report.kept["reading"] = reading_to_json(task.reading);
  report.say(task.description);
  if (options.eval_only) return evaluate(group, model, task, report, [] { return false; });
  train(ddp, model, task, options, report);
}

}  // namespace
}  // namespace seq2seq

int main(int argc, char** argv) {
  const auto parsed = seq2seq::parse_options(argc, argv);
  if (const int* status = std::get_if<int>(&parsed)) return *status;
  const auto& options = *std::get_if<seq2seq::Options>(&parsed);
  if (options.transcribe) return seq2seq::transcribe(options);
  return accel::launch<accel::Nccl, accel::Shm, accel::Gloo>(argc, argv,
                                                             [&](auto& group) { seq2seq::run(group, options); });
}
