/// @file
/// A small model in units, whose weights accel holds. Its gradients depend on what both its forward and its backward
/// pass read, so weights that are stale or in the wrong slot change the result.
#pragma once

#include "training.hpp"

#include <cstddef>
#include <string>
#include <vector>

namespace test {

using accel::Sharding;
inline constexpr std::array levels{Sharding::none, Sharding::optimizer, Sharding::gradients, Sharding::weights};

template <class Gradient = float>
class LayeredRun {
 public:
  static constexpr std::size_t embedding = 0;  ///< In no unit.
  static constexpr std::size_t frozen = 5;

  Ddp ddp;
  accel::AdamW<Backend> optimizer;
  accel::DistributedSampler sampler;

  /// A step has 5 passes, which are dealt unevenly.
  LayeredRun(Group& group, const accel::DataParallelOptions& options, bool has_first_values = true)
      : ddp(group, parameters(has_first_values), with_units(options)),
        optimizer(ddp, {.lr = 0.1, .epsilon = 0.25}),
        sampler(group.rank(), group.size(),
                {.size = 20, .global_batch = 5, .micro_batch = 1, .fixed_micro_batches = true}),
        group_(group),
        writer_(group, {}) {}

  /// Parameter 7 is tied within its unit, and 8 to one of another unit.
  static std::vector<accel::Parameter> parameters(bool has_first_values = true) {
    std::vector<accel::Parameter> list;
    for (const std::size_t size : Indices{300, 17001, 33, 9000, 40, 20000, 8197, 8197, 40, 0, 7}) {
      const std::size_t p = list.size();
      const bool narrow = p == 1 || p == frozen || p == 6 || p == 7;
      list.push_back({.name = "p" + std::to_string(p), .shape = {size}, .frozen = p == frozen});
      list[p].working_type = narrow ? accel::DataType::bf16 : accel::DataType::f32;
      if (p == 7 || p == 8) list[p].tied_to = p == 7 ? 6 : 4;
      if (!has_first_values || list[p].tied_to) continue;
      list[p].initial = [p](std::size_t offset, std::span<float> values) {
        for (float& value : values) value = accel::KeyedRandom({.site = p}).uniform(offset++) - 0.5F;
      };
    }
    return list;
  }

  static std::vector<accel::Unit> units() {
    return {{"first", {1, 2}}, {"second", {3, 4}}, {"base", {5}}, {"third", {6, 7, 8}}, {"last", {9, 10}}};
  }

  /// As the model reads them.
  [[nodiscard]] Floats weights(std::size_t p) const {
    const accel::Parameter& parameter = ddp.parameters()[p];
    if (parameter.working_type == accel::DataType::f32) return read(group_, ddp.weights(p), parameter.shape[0]);
    return read(group_, ddp.weights<accel::bfloat16>(p), parameter.shape[0]);
  }

  /// All the weights of these units, end to end.
  Floats forward(std::size_t first = 0, std::size_t last = 5) {
    Floats all;
    for (std::size_t unit = first; unit < last; ++unit) {
      const auto scope = ddp.use(unit);
      for (const std::size_t p : units_[unit].parameters) std::ranges::copy(weights(p), std::back_inserter(all));
    }
    return all;
  }

  void pass(const Pass& pass, std::size_t sample) {
    double sum = 0;
    for (const float weight : forward()) sum += static_cast<double>(weight);
    const float scale = read(group_, pass.loss_scale(), 1)[0];
    const auto write_gradient = [&](std::size_t p) {
      const accel::KeyedRandom random({.sample = sample, .site = p});
      Floats gradient = weights(p);
      if (p == frozen) return;
      for (std::size_t i = 0; i < gradient.size(); ++i) {
        gradient[i] = (gradient[i] * random.uniform(i) + static_cast<float>(sum) / 1e4F) * scale;
      }
      writer_.add(pass.template grad<Gradient>(p), gradient);
      pass.ready(p);
    };
    for (std::size_t unit = units_.size(); unit-- > 0;) {
      const auto scope = pass.use(unit);
      for (const std::size_t p : units_[unit].parameters) write_gradient(p);
    }
    write_gradient(embedding);
    pass.count(1 + sample % 3);
  }

  /// Returns each step's norm, followed by the last weights.
  Floats train(std::size_t first, std::size_t last) {
    Floats result;
    for (const auto& step : sampler.steps(first, last)) {
      for (const auto& batch : step) pass(ddp.backward_pass(batch), batch.indices()[0]);
      ddp.step(optimizer);
      result.push_back(static_cast<float>(ddp.status().norm));
    }
    for (const Floats& part : {weights(embedding), forward()}) result.insert(result.end(), part.begin(), part.end());
    return result;
  }

 private:
  static accel::DataParallelOptions with_units(accel::DataParallelOptions options) {
    options.units = units();
    options.buckets.bytes = options.buckets.bytes.value_or(70'000);
    options.buckets.gradient_type = accel::data_type<Gradient>;
    return options;
  }

  Group& group_;
  Model writer_;
  std::vector<accel::Unit> units_ = units();
};

}  // namespace test
