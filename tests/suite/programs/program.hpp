/// @file
/// An ordinary training program, made up from a seed: its models, its data, and what befalls each step. Nothing here
/// depends on the rank count.
#pragma once

#include "spec.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace test::programs {

struct Program {
  static constexpr float rate = 0.125F;
  static constexpr float momentum = 0.5F;
  static constexpr float decay = 0.0625F;
  static constexpr float epsilon = 0.25F;  ///< Large, or rounding near a gradient of 0 would decide AdamW's step.

  std::uint64_t seed;
  std::vector<ModelSpec> models;
  DataSpec data;
  std::optional<DataSpec> new_data;  ///< For the starts after the first, which ends with a save.
  bool own_loader;                   ///< It deals a step's samples to the ranks at random.
  bool regular;                      ///< Its steps make the same calls, but for an occasional one.
  Timing timing;
  OutsideCall outside;
  Misuse misuse;
  std::vector<std::size_t> phase_ends;
  std::vector<Interruption> interruptions;
  std::size_t save_every;
  bool saves_frozen_weights = true;

  /// Whether a crash is one rank's. Otherwise all leave at the step's end.
  [[nodiscard]] bool loses_ranks() const { return !new_data && seed % 4 != 0; }

  explicit Program(std::uint64_t number) : seed(number) {
    Dice dice{seed};
    data.options = {dice.between(5, 30), dice.between(2, 10), dice.between(1, 4), seed};
    data.options.fixed_micro_batches = dice.one_in(3);
    own_loader = dice.one_in(3);
    regular = !dice.one_in(4);
    timing = dice.up_to(Timing::anywhere);
    outside = dice.one_in(6) ? dice.up_to(OutsideCall::messages) : OutsideCall::none;
    misuse = dice.one_in(20) ? dice.up_to(Misuse::overlap) : Misuse::none;
    for (std::size_t count = dice.between(1, 3); count > 0; --count) models.push_back(make_model(dice));
    phase_ends.push_back(dice.between(1, 9));
    if (dice.one_in(4)) phase_ends.push_back(phase_ends[0] + dice.between(1, 5));
    while (interruptions.size() < 2 && dice.one_in(3)) {
      interruptions.push_back({dice.up_to(Interruption::Kind::crash), dice.below(phase_ends.back())});
    }
    save_every = interruptions.empty() ? 0 : dice.below(4);
    if (misuse == Misuse::none) {
      add_fine_tuning(Dice{seed, 6});
      add_units(Dice{seed, 9});
      return;
    }
    models[0].update = Update::sgd;
    models[0].options.loss = accel::LossKind::mean;
    own_loader = false;  // So that rank 0 has a pass.
  }

  /// The samples of a step, in order.
  [[nodiscard]] std::vector<std::size_t> samples(std::size_t step) const {
    const bool is_new = new_data && step > interruptions[0].step;
    accel::DistributedSampler whole = (is_new ? *new_data : data).sampler(0, 1);
    if (is_new) {
      const std::size_t first = interruptions[0].step + 1;
      const std::size_t size = data.options.size;
      std::size_t seen = 0;
      for (std::size_t k = 0; k < first && new_data->options.size == size; ++k) seen += samples(k).size();
      whole.set_origin({first, seen / size, seen % size});
    }
    std::vector<std::size_t> all;
    for (const auto& batch : whole.step(step)) {
      for (const std::size_t sample : batch.indices()) all.push_back(sample);
    }
    return all;
  }

  [[nodiscard]] double tokens(std::size_t sample) const {
    return static_cast<double>(Dice{seed, 1, sample}.between(misuse == Misuse::none ? 0 : 2, 3));
  }

  [[nodiscard]] Event event(std::size_t step, std::size_t m) const {
    Dice dice{seed, 2, step, m};
    if (misuse != Misuse::none || !dice.one_in(6)) return Event::none;
    return models[m].update == Update::buckets ? Event::infinity : dice.up_to(Event::veto);
  }

  [[nodiscard]] bool is_frozen(std::size_t m, std::size_t p, std::size_t phase) const {
    return (models[m].tensors[p].frozen_in >> phase & 1U) != 0;
  }

  /// By `freeze`.
  [[nodiscard]] bool is_paused(std::size_t m, std::size_t p, std::size_t step) const {
    const std::size_t root = models[m].tensors[p].tied_to;
    return models[m].spell > 0 && root > 0 && Dice{seed, 7, m, root, step / models[m].spell}.one_in(2);
  }

  /// Of one of accel's optimizers.
  [[nodiscard]] float lr_scale(std::size_t m, bool second, std::size_t step) const {
    if (models[m].spell == 0) return 1;
    return static_cast<float>(Dice{seed, 8, m, second ? 1U : 0U, step / models[m].spell}.below(4)) / 2;
  }

  [[nodiscard]] bool uses(std::size_t m, std::size_t p, std::size_t sample) const {
    const std::size_t rarity = models[m].tensors[p].used_by;
    return rarity != 0 && Dice{seed, 3, m, p, sample}.one_in(rarity);
  }

  [[nodiscard]] std::vector<float> first_weights(std::size_t m, std::size_t p) const {
    Dice dice{seed, 4, m, p};
    std::vector<float> weights(models[m].tensors[p].size);
    for (float& weight : weights) weight = static_cast<float>(dice.fraction() - 0.5);
    return weights;
  }

  /// Of the loss summed over these samples' tokens. It depends on the weights, so that stale ones show.
  [[nodiscard]] std::vector<float> gradient(std::size_t m, std::size_t p, const std::vector<std::size_t>& batch,
                                            const std::vector<float>& weights) const {
    std::vector<float> sum(weights.size());
    for (const std::size_t sample : batch) {
      const auto count = static_cast<float>(uses(m, p, sample) ? tokens(sample) : 0);
      const std::size_t stride = Dice{seed, 5, m, p, sample}.between(1, 1000);
      for (std::size_t i = 0; i < sum.size() && count != 0; ++i) {
        sum[i] += count * (static_cast<float>((i + 1) * stride % 17) / 8 - 1 + weights[i] / 4);
      }
    }
    return sum;
  }

 private:
  void add_fine_tuning(Dice dice) {
    saves_frozen_weights = dice.one_in(2);
    if (dice.one_in(3)) add_budget(data, dice);
    if (phase_ends.size() == 1 && dice.one_in(4)) {
      interruptions.insert(interruptions.begin(), {Interruption::Kind::save, dice.below(phase_ends[0])});
      new_data = {data.options};
      new_data->options.global_batch = dice.between(2, 10);
      if (dice.one_in(3)) new_data->options.size += dice.between(1, 5);
      if (dice.one_in(2)) add_budget(*new_data, dice);
      phase_ends[0] += 3;
    }
    for (ModelSpec& model : models) {
      if (model.update == Update::buckets || dice.one_in(4)) continue;
      model.options.skip_unused = dice.one_in(2);
      model.spell = dice.below(4);
      model.writes_frozen = dice.one_in(2);
      for (std::size_t p = 0; p < model.tensors.size(); ++p) {
        TensorSpec& tensor = model.tensors[p];
        const TensorSpec& root = model.tensors[tensor.tied_to];
        tensor.lr_scale = &root != &tensor ? root.lr_scale : static_cast<float>(dice.below(4)) / 2;
        tensor.in_second = &root != &tensor ? root.in_second : p > 0 && dice.one_in(4);
        if (tensor.in_second) model.second = dice.up_to(model.update == Update::own ? Update::adamw : Update::own);
        if (p > 0 && model.options.skip_unused && dice.one_in(2)) tensor.used_by = dice.between(2, 12);
      }
    }
  }

  /// Some units are empty, and some tensors are in none or in two.
  void add_units(Dice dice) {
    for (ModelSpec& model : models) {
      if (model.update == Update::buckets || dice.one_in(3)) continue;
      accel::DataParallelOptions& options = model.options;
      options.sharding = std::max(dice.up_to(accel::Sharding::weights), dice.up_to(accel::Sharding::weights));
      options.whole_tensors = dice.one_in(4);
      options.units.resize(dice.between(1, 5), {"a unit", {}});
      const std::size_t count = options.units.size();
      const std::size_t of_first = dice.below(count);  // It stays in one, as the levels need that of some tensor.
      for (std::size_t p = 0; p < model.tensors.size(); ++p) {
        TensorSpec& tensor = model.tensors[p];
        const bool is_first = tensor.tied_to == 0;
        for (std::size_t places = is_first || !dice.one_in(4) ? 1 : dice.below(3); places > 0; --places) {
          options.units[is_first ? of_first : dice.below(count)].parameters.push_back(p);
        }
        tensor.held = tensor.tied_to != p ? model.tensors[tensor.tied_to].held
                                          : options.sharding == accel::Sharding::weights || dice.one_in(2);
        if (options.sharding >= accel::Sharding::gradients) tensor.own_gradient = false;
      }
    }
  }

  void add_budget(DataSpec& spec, Dice& dice) const {
    spec.budget = {{}, dice.one_in(4) ? 0 : dice.between(4, 24), dice.one_in(2) ? 0 : dice.between(4, 8)};
    for (std::size_t sample = 0; sample < spec.options.size; ++sample) {
      spec.budget->lengths.push_back(static_cast<std::size_t>(tokens(sample)));
    }
    if (spec.budget->step > 0) spec.options.global_batch = 0;
  }

  [[nodiscard]] ModelSpec make_model(Dice& dice) const {
    ModelSpec model{.tensors = {{dice.between(1, 70)}}, .update = dice.up_to(Update::buckets), .options = {}};
    const bool is_large = dice.one_in(50);  // Past one segment.
    for (std::size_t p = 1, count = dice.between(1, 6); p < count; ++p) {
      TensorSpec tensor{is_large && p == 1 ? 8200 : dice.below(70), p, dice.one_in(4) ? dice.between(1, 3) : 0};
      tensor.own_gradient = dice.one_in(3);
      if (const TensorSpec& other = model.tensors[dice.below(p)]; dice.one_in(6) && other.size > 0) tensor = other;
      tensor.used_by = dice.one_in(5) ? dice.below(5) : 1;
      model.tensors.push_back(tensor);
    }
    model.period = !models.empty() && dice.one_in(4) ? dice.between(2, 3) : 1;
    accel::DataParallelOptions& options = model.options;
    options.buckets.bytes = std::size_t{128} << dice.below(4);
    if (dice.one_in(6)) options.buckets.wire_type = dice.one_in(2) ? accel::DataType::bf16 : accel::DataType::f16;
    if (model.update == Update::buckets) return model;
    options.sharded = dice.one_in(2);
    options.reproducible = data.options.fixed_micro_batches && !options.buckets.wire_type && dice.one_in(2);
    options.check_replicas_every = dice.below(4);
    if (dice.one_in(2)) options.loss = accel::LossKind::mean;
    if (dice.one_in(3)) options.clip_norm = 0.5 + 2 * dice.fraction();
    if (dice.one_in(3)) options.scaler = accel::LossScaler::dynamic({.start = 16, .interval = 2, .cap = 64});
    return model;
  }
};

}  // namespace test::programs
