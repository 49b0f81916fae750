/// @file
/// Lets a DistributedSampler choose the batches of libtorch's data loader.
#pragma once

#include <accel/data/sampler.hpp>

#include <torch/data/dataloader.h>
#include <torch/data/samplers/base.h>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace accel {

template <class Dataset>
class TorchLoader;

/// Lets a DistributedSampler choose the batches of `torch::data::make_data_loader`. Give the loader no `batch_size`.
/// Each loop over the loader runs one epoch. Every rank must have exactly one batch in each step: otherwise, use
/// TorchLoader.
class TorchSampler : public torch::data::samplers::Sampler<std::vector<std::size_t>> {
 public:
  /// The first loop goes from `first_step` to the end of its epoch. To resume, pass what Checkpoints::resume returned.
  explicit TorchSampler(DistributedSampler sampler, std::size_t first_step = 0)
      : sampler_(std::move(sampler)), end_(first_step), step_(first_step) {}

  /// @cond
  void reset(std::optional<std::size_t> new_size = {}) override {
    detail::require(!new_size || *new_size == sampler_.options().size, "a TorchSampler cannot change its size.");
    step_ = end_;
    batch_ = 0;
    do {
      const DistributedSampler::Step step = sampler_.step(end_);
      detail::require(!one_batch_each_ || step.size() == 1, "step ", end_, " has ", step.size(),
                      " batches for this rank, ",
                      "which a loop over a loader cannot tell from a step of one. Use accel::TorchLoader.");
    } while (!sampler_.step(end_++).ends_epoch());
  }

  std::optional<std::vector<std::size_t>> next(std::size_t batch_size) override {
    detail::require(batch_size == 1, "the loader has a batch_size of ", batch_size, ", but the DistributedSampler's ",
                    "global_batch and micro_batch decide that. Leave it out.");
    for (; step_ < end_; ++step_, batch_ = 0) {
      const DistributedSampler::Step step = sampler_.step(step_);
      if (batch_ < step.size()) return step[batch_++].indices();
    }
    return std::nullopt;
  }

  void save(torch::serialize::OutputArchive& /*archive*/) const override { refuse_archive(); }
  void load(torch::serialize::InputArchive& /*archive*/) override { refuse_archive(); }
  /// @endcond

 private:
  template <class Dataset>
  friend class TorchLoader;

  [[noreturn]] static void refuse_archive() {
    throw UsageError(
        "a TorchSampler runs ahead of the training, so it is not saved. Give it the step that resume() returns.");
  }

  DistributedSampler sampler_;
  std::size_t end_;  // Of the steps of this loop.
  std::size_t step_;
  std::size_t batch_ = 0;
  bool one_batch_each_ = true;
};

/// libtorch's data loader, for a loop over the steps and batches of a DistributedSampler. A rank may have any number of
/// batches in a step, or none.
template <class Dataset>
class TorchLoader {
  using Loader = torch::data::StatelessDataLoader<Dataset, TorchSampler>;
  using Batch = typename Dataset::BatchType;

 public:
  /// Loads this rank's batches from `first_step` on. The sampler decides their size, so leave `batch_size` out of the
  /// options.
  TorchLoader(Dataset dataset, const DistributedSampler& sampler, std::size_t first_step = 0,
              const torch::data::DataLoaderOptions& options = {}) {
    const std::size_t size = sampler.options().size;
    detail::require(dataset.size().value_or(size) == size, "the data set has ", dataset.size().value_or(0),
                    " samples, but the sampler's size is ", size, '.');
    detail::require(options.enforce_ordering(),
                    "a TorchLoader gives batches in the sampler's order. Leave enforce_ordering on.");
    TorchSampler batches(sampler, first_step);
    batches.one_batch_each_ = false;
    loader_ = torch::data::make_data_loader(std::move(dataset), std::move(batches), options);
  }

  /// Returns this rank's next batch, as the data set's `BatchType`. Call it once for each batch of each step.
  [[nodiscard]] Batch next() {
    if (position_) ++*position_;
    for (int epochs = 0; !position_ || *position_ == loader_->end(); ++epochs) {
      detail::require(epochs < 1000, "this rank has no batches. Call next() once for each batch of a step.");
      position_ = loader_->begin();
    }
    return std::move(**position_);
  }

 private:
  std::unique_ptr<Loader> loader_;
  std::optional<torch::data::Iterator<Batch>> position_;
};

}  // namespace accel
