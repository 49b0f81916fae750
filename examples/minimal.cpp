// A whole data-parallel trainer in one file, to start from: it fits a linear model on CPUs, saves, and evaluates.
//
//   g++ -std=c++20 -O2 -pthread -Iinclude examples/minimal.cpp -o minimal && ./minimal
#include <accel/ddp.hpp>

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <vector>

namespace {

constexpr std::size_t features = 8;

/// Sample i's inputs are random, and its target is 1 * x[0] + 2 * x[1] + ...
struct Data {
  std::size_t size;
  std::uint64_t seed;

  [[nodiscard]] float input(std::size_t sample, std::size_t feature) const {
    return accel::KeyedRandom({.seed = seed, .sample = sample}).uniform(feature) - 0.5F;
  }
};

class Model {
 public:
  std::vector<accel::Parameter> parameters() { return {{"weights", {features}, weights_.data()}}; }

  /// Adds the gradient of the summed squared error. accel divides by the samples of all ranks.
  void forward_backward(const Data& data, const auto& samples, const auto& pass) const {
    for (const std::size_t sample : samples) {
      const float seed = 2 * error(data, sample) * *pass.loss_scale();
      for (std::size_t f = 0; f < features; ++f) pass.grad(0)[f] += seed * data.input(sample, f);
    }
    pass.ready(0);
  }

  [[nodiscard]] std::vector<float> evaluate(const Data& data, const std::vector<std::size_t>& samples) const {
    std::vector<float> errors(samples.size());
    for (std::size_t i = 0; i < samples.size(); ++i) errors[i] = error(data, samples[i]);
    return errors;
  }

 private:
  [[nodiscard]] float error(const Data& data, std::size_t sample) const {
    float sum = 0;
    for (std::size_t f = 0; f < features; ++f) sum += (weights_[f] - static_cast<float>(f + 1)) * data.input(sample, f);
    return sum;
  }

  std::vector<float> weights_ = std::vector<float>(features);
};

void report(const std::vector<float>& errors) {
  accel::Metric squares;
  for (const float error : errors) squares.add(error * error);
  std::printf("mean squared error %.4f on %zu samples\n", squares.mean(), errors.size());
}

constexpr Data train{1000, 1};
constexpr Data test{101, 2};

}  // namespace

int main(int argc, char** argv) {
  return accel::launch(argc, argv, [](auto& group) {
    Model model;
    accel::DataParallel ddp(group, model.parameters(), {.clip_norm = 1.0});
    accel::AdamW optimizer(ddp, {.lr = accel::WarmupLinear{0.3, 10, 300}, .weight_decay = 0});
    accel::DistributedSampler sampler(group, {.size = train.size, .global_batch = 64, .micro_batch = 16});
    accel::Checkpoints checkpoints(ddp, optimizer, {.directory = "checkpoints", .every = 100});

    for (const auto& step : sampler.steps(checkpoints.resume(sampler), 300)) {
      for (const auto& batch : step) model.forward_backward(train, batch.indices(), ddp.backward_pass(batch));
      ddp.step(optimizer);                           // Reduces, unscales, checks, clips and updates.
      if (checkpoints.after(step).stopping) return;  // Saves when due, or on SIGTERM.
    }

    const auto mine = accel::eval_shard(group, test.size);
    const auto all = accel::gather_for_eval(group, mine, model.evaluate(test, mine.indices()));
    if (group.is_main()) report(all);  // all[i] belongs to test sample i.
  });
}
