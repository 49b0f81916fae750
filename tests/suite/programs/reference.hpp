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
      updates_ = 0;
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
    for (std::size_t p = 0; p < sums.size(); ++p) {
      const std::size_t root = spec_.tensors[p].tied_to;
      if (program_.is_frozen(m_, p, phase_)) continue;
      const std::vector<float> part = program_.gradient(m_, p, samples, weights[root]);
      for (std::size_t i = 0; i < part.size(); ++i) sums[root][i] += part[i];
    }
    double squares = 0;
    for (const auto& sum : sums) {
      for (const double value : sum) squares += value * value;
    }
    const double norm = std::sqrt(squares) / count;
    const double clip = std::min(1.0, spec_.options.clip_norm.value_or(1e30) / (norm + 1e-6));

    ++updates_;
    for (std::size_t p = 0; p < sums.size(); ++p) {
      if (spec_.tensors[p].tied_to != p || program_.is_frozen(m_, p, phase_)) continue;
      for (std::size_t i = 0; i < sums[p].size(); ++i) {
        update(weights[p][i], static_cast<float>(sums[p][i] * clip / count), first_[p][i], second_[p][i]);
      }
    }
    return true;
  }

  void update(float& weight, float gradient, float& first, float& second) const {
    if (spec_.update == Update::adamw) {
      first = 0.9F * first + 0.1F * gradient;
      second = 0.999F * second + 0.001F * gradient * gradient;
      const double root = std::sqrt(second / (1 - std::pow(0.999, updates_)));
      const double direction = first / (1 - std::pow(0.9, updates_)) / (root + Program::epsilon);
      weight -= Program::rate * (Program::decay * weight + static_cast<float>(direction));
    } else {
      first = (spec_.update == Update::sgd ? 0 : Program::momentum * first) + gradient + Program::decay * weight;
      weight -= Program::rate * first;
    }
  }

  const Program& program_;
  std::size_t m_;
  const ModelSpec& spec_;
  std::size_t phase_ = 0;
  Tensors first_;
  Tensors second_;
  double updates_ = 0;
};

}  // namespace test::programs
