/// @file
/// A whole small training run, whose gradients depend on the weights and the samples and do not add up exactly.
#pragma once

#include "training.hpp"

#include <accel/detail/base/fd.hpp>

#include <sys/mman.h>
#include <unistd.h>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <optional>
#include <vector>

namespace test {

struct ToyOptions {
  accel::DataParallelOptions ddp = {};
  Indices sizes = {8197, 1, 0, 300, 17001};  ///< Sizes that nothing divides.
  std::size_t global_batch = 8;
};

class ToyRun {
 public:
  static constexpr std::size_t total_steps = 50;

  Model model;
  Ddp ddp;
  accel::AdamW<Backend> optimizer;
  accel::DistributedSampler sampler;

  ToyRun(Group& group, const ToyOptions& options)
      : model(group, first_weights(options.sizes)),
        ddp(group, model.parameters, options.ddp),
        optimizer(ddp, {.lr = accel::WarmupLinear{0.1, 2, total_steps}}),
        sampler(group,
                {.size = 24, .global_batch = options.global_batch, .micro_batch = 1, .fixed_micro_batches = true}) {}

  void passes(const accel::DistributedSampler::Step& step) {
    for (const auto& batch : step) {
      const auto pass = ddp.backward_pass(batch);
      const std::size_t sample = batch.indices()[0];
      std::vector<Floats> gradients;
      for (std::size_t p = 0; p < model.parameters.size(); ++p) {
        const accel::KeyedRandom random({.sample = sample, .site = p});
        Floats& gradient = gradients.emplace_back(model.weights(p));
        for (std::size_t i = 0; i < gradient.size(); ++i) gradient[i] = gradient[i] * random.uniform(i) - 0.3F;
      }
      pass.loss(0.1 * static_cast<double>(sample));
      model.backward(pass, gradients, static_cast<double>(1 + sample % 3));
    }
  }

  void step(const accel::DistributedSampler::Step& step) {
    passes(step);
    ddp.step(optimizer);
  }

  [[nodiscard]] Floats weights() const {
    Floats all;
    for (std::size_t p = 0; p < model.parameters.size(); ++p) {
      const Floats part = model.weights(p);
      all.insert(all.end(), part.begin(), part.end());
    }
    return all;
  }

 private:
  static std::vector<Floats> first_weights(const Indices& sizes) {
    std::vector<Floats> weights;
    weights.reserve(sizes.size());
    for (const std::size_t size : sizes) weights.push_back(times(pattern(size, {.site = weights.size()}), 0.37F));
    return weights;
  }
};

/// The weights after `steps`, followed by every step's norm and loss. All ranks must end with the same.
inline Floats train_toy(int ranks, const ToyOptions& options, std::size_t steps) {
  const accel::detail::Fd file(::memfd_create("result", MFD_CLOEXEC));  // The ranks may be processes.
  const auto result = [&] {
    Floats values(static_cast<std::size_t>(::lseek(file.get(), 0, SEEK_END)) / sizeof(float));
    CHECK(::pread(file.get(), values.data(), values.size() * sizeof(float), 0) >= 0);
    return values;
  };
  run_ranks(std::max(ranks, rank_counts().front()), [&](Group& group) {
    ToyRun run(group, options);
    Floats figures;
    for (const auto& step : run.sampler.steps(0, steps)) {
      run.step(step);
      figures.push_back(static_cast<float>(run.ddp.status().norm));
      figures.push_back(static_cast<float>(run.ddp.status().loss));
    }
    Floats mine = run.weights();
    mine.insert(mine.end(), figures.begin(), figures.end());
    check_same_on_all_ranks(group, mine);
    if (!group.is_main()) return;
    if (options.ddp.reproducible && !result().empty()) CHECK(mine == result());  // The backend's other configuration.
    CHECK(::pwrite(file.get(), mine.data(), mine.size() * sizeof(float), 0) > 0);
  });
  REQUIRE_FALSE(result().empty());
  return result();
}

/// Resumes a vector whose values are its count of steps, goes on to `last`, and returns where it had resumed.
inline std::size_t count_to(Group& group, const std::string& directory, std::size_t last, std::size_t size = 4) {
  Floats values(size);
  accel::Checkpoints checkpoints(group, {.directory = directory, .every = 1});
  checkpoints.add("values", values);
  const std::size_t first = checkpoints.resume();
  CHECK(values == Floats(size, static_cast<float>(first)));
  for (std::size_t step = first; step < last; ++step) {
    for (float& value : values) ++value;
    CHECK_FALSE(checkpoints.after(step).stopping);
  }
  return first;
}

}  // namespace test
