/// @file
/// The three ways in which the benchmark runs its model: through accel, on accel's memory without telling it, and with
/// none of its training code.
#pragma once

#include "../common/internals.hpp"

#include <accel/ddp.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <vector>

namespace bench {

/// A forward pass or, with `pass`, a backward one. Below the level `gradients` the model has no units.
template <class B>
struct AccelPass {
  accel::DataParallel<B>& ddp;
  bool has_units;
  const accel::BackwardPass<B>* pass = nullptr;

  [[nodiscard]] std::optional<accel::UnitScope> use(std::size_t layer) const {
    if (!has_units) return std::nullopt;
    return pass != nullptr ? pass->use(layer) : ddp.use(layer);
  }
  [[nodiscard]] const float* weights(std::size_t parameter) const { return ddp.weights(parameter); }
  [[nodiscard]] const float* loss_scale() const { return pass->loss_scale(); }
  [[nodiscard]] float* grad(std::size_t parameter) const { return pass->grad(parameter); }
  void ready(std::size_t parameter) const { pass->ready(parameter); }
};

/// Reads and writes where an AccelPass does. Where units take turns in that memory, its results mean nothing.
struct LocalPass {
  const float* scale;
  std::vector<const float*> all_weights = {};
  std::vector<accel::DeviceSpan<float>> gradients = {};

  [[nodiscard]] static bool use(std::size_t /*layer*/) noexcept { return true; }
  [[nodiscard]] const float* weights(std::size_t parameter) const noexcept { return all_weights[parameter]; }
  [[nodiscard]] const float* loss_scale() const noexcept { return scale; }
  [[nodiscard]] float* grad(std::size_t parameter) const noexcept { return gradients[parameter].data(); }
  void ready(std::size_t /*parameter*/) const noexcept {}
};

/// Finds the first step's gradient a layer at a time, from the parameters' first values.
template <class B>
class ReferencePass {
  using Floats = accel::Buffer<float, typename B::Device>;

 public:
  double squares = 0;  ///< Of the gradient's sum over ranks.

  ReferencePass(accel::ProcessGroup<B>& group, std::vector<accel::Parameter> parameters, const float* scale)
      : group_(group),
        parameters_(std::move(parameters)),
        scale_(scale),
        weights_{room(0), room(1)},
        gradients_{room(0), room(1)} {}

  bool use(std::size_t layer) {
    for (std::size_t i = 0; i < 2; ++i) {
      std::vector<float> values(weights_[i].size());
      parameters_[2 * layer + i].initial(0, values);
      group_.copy(values, weights_[i]);
    }
    return true;
  }

  [[nodiscard]] const float* weights(std::size_t parameter) const noexcept { return weights_[parameter % 2].data(); }
  [[nodiscard]] const float* loss_scale() const noexcept { return scale_; }
  [[nodiscard]] float* grad(std::size_t parameter) noexcept { return gradients_[parameter % 2].data(); }

  void ready(std::size_t parameter) {
    Floats& gradient = gradients_[parameter % 2];
    group_.all_reduce(gradient);
    for (const double value : group_.to_host(gradient)) squares += value * value;
    group_.stream().zero(gradient.data(), gradient.size() * sizeof(float));
  }

 private:
  [[nodiscard]] Floats room(std::size_t parameter) const {
    return {group_.device(), element_count(parameters_[parameter])};
  }

  accel::ProcessGroup<B>& group_;
  std::vector<accel::Parameter> parameters_;
  const float* scale_;
  std::array<Floats, 2> weights_;  // Of a layer's matrix, and of its bias.
  std::array<Floats, 2> gradients_;
};

}  // namespace bench
