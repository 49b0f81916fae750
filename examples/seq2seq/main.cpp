/// @file
/// Trains a small transformer on every GPU, or else on every core, then generates its test set and scores it.

#include <accel/ddp.hpp>

#include <algorithm>
#include <cstddef>
#include <variant>
#include <vector>

#include "cpu/operations.hpp"
#include "report/report.hpp"
#include "task.hpp"

#ifdef ACCEL_WITH_NCCL
#include "cuda/operations.hpp"
#endif

namespace seq2seq {
namespace {

void train(auto& group, Model& model, const Task& task, const Options& options, Report& report) {
  const Pairs& pairs = task.data.train;
  const accel::DistributedSampler sampler(group, {.size = pairs.size(),
                                                  .global_batch = options.global_batch,
                                                  .micro_batch = task.micro_batch,
                                                  .seed = options.seed});
  const std::size_t total_steps = options.epochs * sampler.steps_per_epoch();
  const std::size_t last_step = std::min(total_steps, options.max_steps);
  const std::size_t warmup = std::min<std::size_t>(200, total_steps / 2);

  const bool fp16 = options.precision == accel::DataType::f16;
  accel::DataParallel ddp(group, model.weights().parameters(),
                          {.scaler = fp16 ? accel::LossScaler::dynamic() : accel::LossScaler::off(), .clip_norm = 1.0});
  accel::AdamW optimizer(ddp, {.lr = accel::WarmupLinear{options.learning_rate, warmup, total_steps}, .beta2 = 0.98});

  const auto log = [&](const accel::StepStatus& status) {
    report.step({sampler.step(status.step).global_size(), status.loss, status.norm, status.scale,
                 optimizer.learning_rate(status.updates), status.verdict != accel::Verdict::update});
  };
  report.start_training(last_step);
  for (const auto& step : sampler.steps(0, last_step)) {
    for (const auto& batch : step) {  // This rank's share: there may be none.
      auto pass = ddp.backward_pass(batch);
      model.forward(pairs, batch.indices(), step.epoch());
      model.backward(pass);  // Buckets of gradients leave as they fill.
    }
    ddp.step(optimizer);  // Divides by the global token count, unscales, checks, clips and updates.
    if (const auto* status = ddp.settled_status()) log(*status);  // Two steps old, so there is no wait.
    if (step.ends_epoch()) report.show_samples(step.epoch(), model);
  }
  for (std::size_t age = std::min<std::size_t>(last_step, 2); age > 0; --age) log(ddp.status(age - 1));
  report.save_model(model);
}

/// The main rank gets a prediction for each test word, in order.
std::vector<Tokens> predict(auto& group, Model& model, const Task& task) {
  const auto shard = accel::eval_shard(group, task.data.test.size(), task.eval_batch);
  std::vector<Tokens> mine;
  for (const auto& batch : shard.batches()) {
    for (Tokens& tokens : model.generate(task.data.test_sources, batch.indices())) mine.push_back(std::move(tokens));
  }
  return accel::gather_for_eval(group, shard, mine, {.root = 0});
}

void run(auto& group, const Options& options) {
  const Task task = load_task(options, group.size(), group.device().host_memory);
  GroupStorage storage(group);
  const auto operations = make_operations(group.device(), group.stream(), options.precision);
  Model model(*operations, storage, task.model);
  if (options.init) model.weights().upload(task.first_weights);

  Report report(options, task, group.world(), accel::output_is_terminal());
  if (!options.eval_only) train(group, model, task, options, report);
  report.finish(predict(group, model, task));
}

}  // namespace
}  // namespace seq2seq

int main(int argc, char** argv) {
  const auto parsed = seq2seq::parse_options(argc, argv);
  if (const int* status = std::get_if<int>(&parsed)) return *status;
  return accel::launch<accel::Nccl, accel::Shm, accel::Gloo>(
      argc, argv, [&](auto& group) { seq2seq::run(group, std::get<seq2seq::Options>(parsed)); });
}
