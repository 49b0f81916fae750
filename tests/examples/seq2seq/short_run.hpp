/// @file
/// A few data-parallel steps of the small model on any backend, with what the ranks agreed on kept for comparing.
#pragma once

#include <accel/ddp.hpp>

#include <cstddef>
#include <vector>

#include "cpu/operations.hpp"
#include "model/group_storage.hpp"
#include "small_task.hpp"

namespace seq2seq::test {

struct ShortRun {
  std::vector<double> losses;
  std::vector<std::vector<std::vector<float>>> gradients;  ///< By step and tensor, after the reduction.
  std::vector<Tokens> generated;
};

/// Generates at the end, with other weights if there are any.
template <class Backend>
ShortRun short_run(Family family, int ranks, std::size_t steps, accel::DataType precision,
                   const Tensors& generate_with = {}) {
  ShortRun result;
  accel::launch_threads<Backend>(ranks, [&](auto& group) {
    const Pairs pairs = small_pairs();
    GroupStorage storage(group);
    const auto operations = make_operations(group.device(), group.stream(), precision);
    Model model(*operations, storage, small_architecture(family),
                small_options(precision, /*dropout=*/0.1F, /*beams=*/2));
    const accel::DistributedSampler sampler(group, {.size = pairs.size(), .global_batch = 5, .micro_batch = 2});
    accel::DataParallel ddp(group, model.parameters(), {.scaler = accel::LossScaler::fixed(64)});
    accel::Sgd optimizer(ddp, {.lr = 0.05});  // AdamW would blow up the noise in gradients that should be zero.

    ShortRun run;
    for (const auto& step : sampler.steps(0, steps)) {
      for (const auto& batch : step) {
        auto pass = ddp.backward_pass(batch);
        model.forward(pairs, batch.indices(), step.epoch());
        model.backward(pass);
      }
      ddp.finish();
      run.losses.push_back(ddp.status().loss);
      auto& all = run.gradients.emplace_back();
      for (std::size_t p = 0; p < model.parameters().size(); ++p) {
        all.push_back(group.to_host(accel::DeviceSpan(ddp.grad(p), size_of(model.parameters()[p]))));
      }
      ddp.apply(optimizer);
    }
    set_weights(model, storage, generate_with);
    const auto shard = accel::eval_shard(group, pairs.size(), 3);
    run.generated = accel::gather_for_eval(group, shard, model.generate(pairs.sources, shard.indices()));
    if (group.is_main()) result = std::move(run);
  });
  return result;
}

}  // namespace seq2seq::test
