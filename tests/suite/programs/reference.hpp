/// @file
/// What a Program must give: plain loops in one process, with none of accel's training code.
#pragma once

#include "program.hpp"

#include <cmath>
#include <cstddef>
#include <vector>

namespace test::programs {

using Tensors = std::vector<std::vector<float>>;

class ReferenceModel {
 public:
  Tensors weights;            ///< A tied tensor's are at the first of its aliases.
  std::vector<bool> updated;  ///< By step.

  ReferenceModel(const Program& program, std::size_t m) : program_(program), m_(m), spec_(program.models[m]) {
    for (std::size_t p = 0; p < spec_.tensors.size(); ++p) weights.push_back(program.first_weights(m, p));
    for (std::size_t step = 0; phase_ < program.phase_ends.size(); ++phase_) {
      first_ = second_ = zeros();
      updates_.assign(weights.size(), 0);
      for (; step < program.phase_ends[phase_]; ++step) updated.push_back(make_step(step));
    }
  }

 private:
  [[nodiscard]] Tensors zeros() const {
    Tensors all;
    for (const TensorSpec& tensor : spec_.tensors) all.emplace_back(tensor.size);
    return all;
  }

  bool make_step(std::size_t step) {
    const std::vector<std::size_t> samples = program_.samples(step);
    double count = 0;
    for (const std::size_t sample : samples) count += program_.tokens(sample);
    if (step % spec_.period != 0 || count == 0 || program_.event(step, m_) != Event::none) return false;

    Tensors sums = zeros();
    std::vector<bool> takes_part(sums.size());
    for (std::size_t p = 0; p < sums.size(); ++p) {
      const std::size_t root = spec_.tensors[p].tied_to;
      if (program_.is_frozen(m_, p, phase_) || program_.is_paused(m_, p, step)) continue;
      const auto uses = [&](std::size_t sample) { return program_.uses(m_, p, sample); };
      if (!spec_.options.skip_unused || std::ranges::any_of(samples, uses)) takes_part[root] = true;
      const std::vector<float> part = program_.gradient(m_, p, samples, weights[root]);
      for (std::size_t i = 0; i < part.size(); ++i) sums[root][i] += part[i];
    }
    double squares = 0;
    for (const auto& sum : sums) {
      for (const double value : sum) squares += value * value;
    }
    const double norm = std::sqrt(squares) / count;
    const double clip = std::min(1.0, spec_.options.clip_norm.value_or(1e30) / (norm + 1e-6));

    for (std::size_t p = 0; p < sums.size(); ++p) {
      if (!takes_part[p]) continue;
      ++updates_[p];
      float rate = Program::rate * spec_.tensors[p].lr_scale;
      if (spec_.update_of(p) < Update::own) rate *= program_.lr_scale(m_, spec_.tensors[p].in_second, step);
      for (std::size_t i = 0; i < sums[p].size(); ++i) {
        update(p, i, static_cast<float>(sums[p][i] * clip / count), rate);
      }
    }
    return true;
  }

  void update(std::size_t p, std::size_t i, float gradient, float rate) {
    float& weight = weights[p][i];
    float& first = first_[p][i];
    float& second = second_[p][i];
    if (spec_.update_of(p) == Update::adamw) {
      first = 0.9F * first + 0.1F * gradient;
      second = 0.999F * second + 0.001F * gradient * gradient;
      const double root = std::sqrt(second / (1 - std::pow(0.999, updates_[p])));
      const double direction = first / (1 - std::pow(0.9, updates_[p])) / (root + Program::epsilon);
      weight -= rate * (Program::decay * weight + static_cast<float>(direction));
    } else {
      first = (spec_.update_of(p) == Update::sgd ? 0 : Program::momentum * first) + gradient + Program::decay * weight;
      weight -= rate * first;
    }
  }

  const Program& program_;
  std::size_t m_;
  const ModelSpec& spec_;
  std::size_t phase_ = 0;
  Tensors first_;
  Tensors second_;
  std::vector<double> updates_;  // By tensor.
};

}  // namespace test::programs
