/// @file
/// Fine-tunes a pretrained T5 on every GPU, or else on every core, and scores its test set before and after.

#include <accel/ddp.hpp>

#include <cstddef>
#include <optional>
#include <variant>

#include "devices.hpp"
#include "flags.hpp"
#include "model/group_storage.hpp"
#include "report/journal.hpp"
#include "results.hpp"

namespace seq2seq::t5 {
namespace {

/// Gives the main rank each test line's outputs once, in order. Gives nothing if a signal stops the run.
std::optional<Outputs> evaluate(auto& group, Model& model, const Task& task, auto interrupted) {
  const auto shard = accel::eval_shard(group, task.test.size(), task.eval_batch);
  Outputs mine;
  for (const auto& batch : shard.batches()) {
    if (interrupted()) return std::nullopt;
    for (const double loss : model.losses(task.test, batch.indices())) mine.losses.push_back(loss);
    for (Tokens& tokens : model.generate(task.test.sources, batch.indices()))
      mine.generated.push_back(std::move(tokens));
  }
  return Outputs{accel::gather_for_eval(group, shard, mine.losses, {.root = 0}),
                 accel::gather_for_eval(group, shard, mine.generated, {.root = 0})};
}

void save_model(auto& ddp, const Task& task, const Options& options, const Report& report) {
  accel::save_weights(ddp, options.out.model);
  if (ddp.group().is_main()) task.pretrained.save_files(options.out.model);
  report.draw_losses();
}

std::optional<Outputs> fine_tune(auto& group, auto& ddp, Model& model, const Task& task, const Options& options,
                                 Report& report) {
  const accel::DistributedSampler sampler(group, task.sampler, task.budget);
  accel::AdamW optimizer(ddp, {.lr = options.learning_rate, .weight_decay = 0});
  accel::Checkpoints checkpoints(ddp, optimizer,
                                 {.directory = options.out.checkpoints,
                                  .every = options.checkpoint_every,
                                  .background = options.background_saves,
                                  .by_rank = options.background_saves});
  keep_journal(report, sampler, ddp, optimizer, checkpoints);
  const auto interrupted = [&] { return checkpoints.interrupted(); };

  const std::size_t first_step = checkpoints.resume(sampler), last_step = options.steps(sampler.steps_per_epoch());
  if (first_step == 0 && last_step > 0 && options.test) {
    const auto before = evaluate(group, model, task, interrupted);
    if (!before) return std::nullopt;
    if (group.is_main()) report_before(report, task, *before);
    share_kept(group, report);
  }

  report.start_training(first_step, last_step, precision_name(options.precision), task.steps);
  ddp.settle();                                                    // The statuses that a lost job had yet to report.
  if (report.has_overflowed()) throw_overflow(options.precision);  // In an earlier start.
  for (const auto& step : sampler.steps(first_step, last_step)) {
    for (const auto& batch : step) {  // This rank's share of the step's tokens.
      auto pass = ddp.backward_pass(batch);
      model.forward(task.train, batch.indices(), step.epoch());
      model.backward(pass);  // Buckets of gradients leave as they fill.
    }
    ddp.step(optimizer);
    if (group.device().host_memory) ddp.settle();  // A CPU has no work queued, so it can report at once.
    if (report.has_overflowed()) break;
    if (!checkpoints.after(step).stopping) continue;  // Saves when due, or when a signal asks to stop.
    if (options.model_on_stop) save_model(ddp, task, options, report);
    return std::nullopt;
  }
  if (first_step < last_step) checkpoints.save();
  if (report.has_overflowed()) throw_overflow(options.precision);  // Such steps were skipped.
  save_model(ddp, task, options, report);
  return evaluate(group, model, task, interrupted);
}

void run(auto& group, const Options& options) {
  const Task task(options, group.size(), group.device().host_memory);
  GroupStorage storage(group, "--micro-tokens");
  const auto operations = make_operations(group.device(), group.stream(), options.precision);
  Model model(*operations, storage, task.architecture, task.model);
  const bool fp16 = options.precision == accel::DataType::f16;
  accel::DataParallel ddp(group, model.parameters(),
                          {.scaler = fp16 ? accel::LossScaler::dynamic({.start = 64}) : accel::LossScaler::off(),
                           .clip_norm = 1.0,
                           .reproducible = options.reproducible,
                           .sharding = options.sharding,
                           .units = model.units()});
  model.attach(ddp);
  task.pretrained.check(accel::load_weights(ddp, options.model, task.pretrained.load_options()));

  Report report(options.out, task.experiment, group.world(), accel::output_is_terminal());
  report.say(task.description);
  const auto outputs = options.data ? fine_tune(group, ddp, model, task, options, report)
                                    : evaluate(group, model, task, [] { return false; });
  if (outputs && group.is_main()) report_after(report, task, *outputs);
}

}  // namespace
}  // namespace seq2seq::t5

int main(int argc, char** argv) {
  const auto parsed = seq2seq::t5::parse_options(argc, argv);
  if (const int* status = std::get_if<int>(&parsed)) return *status;
  return accel::launch<accel::Nccl, accel::Shm, accel::Gloo>(
      argc, argv, [&](auto& group) { seq2seq::t5::run(group, std::get<seq2seq::t5::Options>(parsed)); });
}
