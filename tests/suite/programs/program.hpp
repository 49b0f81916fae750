/// @file
/// An ordinary training program, made up from a seed: its models, its data, and what befalls each step. Nothing here
/// depends on the rank count.
#pragma once

#include <accel/ddp.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <vector>

namespace test::programs {

/// Draws that depend only on what they are for.
class Dice {
 public:
  explicit Dice(std::initializer_list<std::uint64_t> key) {
    for (const std::uint64_t part : key) state_ = accel::detail::mix(state_, part);
  }

  std::size_t below(std::size_t limit) { return accel::detail::mix(state_, ++draws_) % limit; }
  std::size_t between(std::size_t least, std::size_t most) { return least + below(most - least + 1); }
  bool one_in(std::size_t n) { return below(n) == 0; }
  double fraction() { return (static_cast<double>(below(1U << 20U)) + 0.5) / (1U << 20U); }

  template <class Enum>
  Enum up_to(Enum last) {
    return static_cast<Enum>(below(static_cast<std::size_t>(last) + 1));
  }

 private:
  std::uint64_t state_ = 0;
  std::uint64_t draws_ = 0;
};

struct TensorSpec {
  std::size_t size = 0;
  std::size_t tied_to = 0;    ///< Itself, or an earlier one.
  std::size_t frozen_in = 0;  ///< A bit for each phase.
  std::size_t used_by = 1;    ///< One sample in so many, or 0 for none.
  bool own_gradient = false;
};

/// The last two update the weights themselves, with momentum. `buckets` does without DataParallel.
enum class Update : std::uint8_t { sgd, momentum, adamw, own, buckets };

struct ModelSpec {
  std::vector<TensorSpec> tensors;  ///< The first is always trained.
  Update update = Update::sgd;
  accel::DataParallelOptions options;
  std::size_t period = 1;  ///< It takes part in every so many steps.
};

enum class Event : std::uint8_t { skip, infinity, veto, none };

/// Where a rank's passes lie among the calls that all ranks make.
enum class Timing : std::uint8_t { alike, by_rank, anywhere };
enum class OutsideCall : std::uint8_t { none, sub_group, messages };
enum class Misuse : std::uint8_t { marked_twice, pass_after_last, scale_unread, overlap, none };

struct Interruption {
  enum class Kind : std::uint8_t { save, stop, crash } kind;
  std::size_t step;
};

struct Program {
  static constexpr float rate = 0.125F;
  static constexpr float momentum = 0.5F;
  static constexpr float decay = 0.0625F;
  static constexpr float epsilon = 0.25F;  ///< Large, or rounding near a gradient of 0 would decide AdamW's step.

  std::uint64_t seed;
  std::vector<ModelSpec> models;
  accel::SamplerOptions sampler;
  bool own_loader;  ///< It deals a step's samples to the ranks at random.
  bool regular;     ///< Its steps make the same calls, but for an occasional one.
  Timing timing;
  OutsideCall outside;
  Misuse misuse;
  std::vector<std::size_t> phase_ends;
  std::vector<Interruption> interruptions;
  std::size_t save_every;

  explicit Program(std::uint64_t number) : seed(number) {
    Dice dice{seed};
    sampler = {dice.between(5, 30), dice.between(2, 10), dice.between(1, 4), seed};
    sampler.fixed_micro_batches = dice.one_in(3);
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
    if (misuse == Misuse::none) return;
    models[0].update = Update::sgd;
    models[0].options.loss = accel::LossKind::mean;
    own_loader = false;  // So that rank 0 has a pass.
  }

  /// The samples of a step, in order.
  [[nodiscard]] std::vector<std::size_t> samples(std::size_t step) const {
    const accel::DistributedSampler whole(0, 1, {sampler.size, sampler.global_batch, 0, seed});
    return whole.step(step)[0].indices();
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
    options.reproducible = sampler.fixed_micro_batches && !options.buckets.wire_type && dice.one_in(2);
    options.check_replicas_every = dice.below(4);
    if (dice.one_in(2)) options.loss = accel::LossKind::mean;
    if (dice.one_in(3)) options.clip_norm = 0.5 + 2 * dice.fraction();
    if (dice.one_in(3)) options.scaler = accel::LossScaler::dynamic({.start = 16, .interval = 2, .cap = 64});
    return model;
  }
};

}  // namespace test::programs
