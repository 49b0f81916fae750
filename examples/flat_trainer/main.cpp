// A trainer with its own buffers, loader and optimizer, made data-parallel without copying or moving any of them.
// It joins a job that something else started:
//   mpirun -n 2 flat_trainer [--sharded] [STEPS [CHECKPOINT_DIRECTORY]]     or torchrun, srun, or alone
#include "adam.hpp"
#include "loader.hpp"
#include "network.hpp"

#include <accel/ddp.hpp>

#include <charconv>
#include <cstdio>
#include <stdexcept>
#include <string>

namespace flat {
namespace {

using Group = accel::ProcessGroup<accel::Shm>;

struct Options {
  bool sharded = false;
  std::size_t steps = 150;
  accel::CheckpointOptions checkpoints = {.every = 50};
};

constexpr accel::LossScalerOptions scaling{.start = 0x1p17F, .interval = 100};

/// To accel, each layer's slice of a tensor is a parameter. They are numbered in the order of the forward pass.
struct Slices {
  std::vector<accel::Parameter> list;
  std::array<std::array<std::size_t, layers>, tensor_count> number{};

  explicit Slices(Network& network) {
    const auto add = [&](TensorId t, std::size_t layer) {
      number[t][layer] = list.size();
      list.push_back({.name = tensors[t].name + ('.' + std::to_string(layer)),
                      .shape = {tensors[t].rows, tensors[t].columns},
                      .data = &network.weights[offset_of(t, layer)],
                      .grad = &network.gradients[offset_of(t, layer)]});
    };
    add(stem, 0);
    for (std::size_t layer = 0; layer < layers; ++layer) {
      for (const TensorId t : {up, up_bias, down, down_bias}) add(t, layer);
    }
    add(head, 0);
  }
};

/// A real model would keep the default sizes. These give the head and each tiny layer a bucket of its own.
accel::BucketOptions bucket_per_layer() {
  constexpr std::size_t layer = size_of(up) + size_of(up_bias) + size_of(down) + size_of(down_bias);
  return {.bytes = layer * sizeof(float), .first_bytes = size_of(head) * sizeof(float)};
}

void report(Group& group, std::size_t steps, double loss_sum, double scale, const Adam& adam) {
  if (steps % 10 != 0) return;
  const double loss = group.all_reduce(loss_sum) / global_batch;
  const std::size_t skipped = steps - static_cast<std::size_t>(adam.updates);
  if (!group.is_main()) return;
  std::printf("step %3zu  loss %.5f  loss scale %.0f  skipped %zu\n", steps, loss, scale, skipped);
  std::fflush(stdout);
}

/// GradientBuckets sums each layer's gradients where they lie, while the backward pass goes on. LossScaler says
/// whether they can be used. The rest of the step is the trainer's.
int train(Group& group, const Options& options) {
  Network network(1);  // One seed gives all ranks the same weights.
  Adam adam(network.weights.size());
  const Slices slices(network);
  accel::GradientBuckets buckets(group, slices.list, bucket_per_layer(), accel::ReduceOp::sum);
  auto scaler = accel::LossScaler::dynamic(scaling);

  accel::Checkpoints checkpoints(group, options.checkpoints);
  checkpoints.add_replicated("weights", network.weights);
  checkpoints.add_replicated("mean", adam.mean);
  checkpoints.add_replicated("square", adam.square);
  checkpoints.add_replicated("updates", adam.updates);
  checkpoints.add_replicated("scaler", scaler);

  for (std::size_t step = checkpoints.resume(); step < options.steps; ++step) {
    const Batch batch = load(step, group.rank(), group.size());
    const double loss = network.forward(batch);
    const float scale = scaler.scale();
    buckets.begin_pass();
    network.backward(batch, scale, [&](TensorId t, std::size_t layer) { buckets.ready(slices.number[t][layer]); });
    buckets.finish();
    if (scaler.update(buckets.report())) {
      ++adam.updates;
      adam.update(network.weights.data(), network.gradients.data(), adam.mean.size(), 0, 1 / (scale * global_batch));
    }
    buckets.clear();
    report(group, step + 1, loss, scale, adam);
    if (checkpoints.after(step).stopping) return accel::exit_stopped;
  }
  return 0;
}

/// The same with DataParallel, which can shard: each rank holds 1/N of Adam's state and updates 1/N of the weights.
int train_sharded(Group& group, const Options& options) {
  Network network(1);
  const Slices slices(network);
  accel::DataParallel ddp(
      group, slices.list,
      {.scaler = accel::LossScaler::dynamic(scaling), .buckets = bucket_per_layer(), .sharded = true});
  Adam adam(ddp.shard().state_size);

  accel::Checkpoints checkpoints(ddp, options.checkpoints);
  checkpoints.add_sharded("mean", adam.mean);
  checkpoints.add_sharded("square", adam.square);
  checkpoints.add_replicated("updates", adam.updates);

  for (std::size_t step = checkpoints.resume(); step < options.steps; ++step) {
    const Batch batch = load(step, group.rank(), group.size());
    const double loss = network.forward(batch);
    const auto pass = ddp.backward_pass();
    pass.count(batch.labels.size());
    network.backward(batch, *pass.loss_scale(),
                     [&](TensorId t, std::size_t layer) { pass.ready(slices.number[t][layer]); });
    ddp.step([&] {
      ++adam.updates;
      for (const accel::Slice& mine : ddp.shard().slices) {
        auto* const weights = static_cast<float*>(slices.list[mine.parameter].data.address);
        adam.update(weights + mine.offset, ddp.grad(mine.parameter) + mine.offset, mine.count, mine.state, 1);
      }
    });
    report(group, step + 1, loss, ddp.status().scale, adam);
    if (checkpoints.after(step).stopping) return accel::exit_stopped;
  }
  return 0;
}

Options parse(std::vector<std::string> words) {
  Options options;
  options.sharded = std::erase(words, "--sharded") > 0;
  if (!words.empty()) {
    const char* const end = words[0].data() + words[0].size();
    const auto parsed = std::from_chars(words[0].data(), end, options.steps);
    if (words.size() > 2 || parsed.ec != std::errc() || parsed.ptr != end || words.back().starts_with('-')) {
      throw std::invalid_argument("usage: flat_trainer [--sharded] [STEPS [CHECKPOINT_DIRECTORY]]");
    }
  }
  options.checkpoints.directory = words.size() > 1 ? words[1] : options.sharded ? "out/flat_sharded" : "out/flat";
  return options;
}

}  // namespace
}  // namespace flat

int main(int argc, char** argv) try {
  const flat::Options options = flat::parse({argv + 1, argv + argc});
  auto group = accel::join();
  return options.sharded ? flat::train_sharded(group, options) : flat::train(group, options);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
