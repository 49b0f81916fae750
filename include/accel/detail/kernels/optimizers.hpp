/// @file
/// The fused updates, for host and device. One pass reads a gradient, folds in 1/count, 1/scale and the clip factor,
/// updates state and weights, writes the working copy, and clears the gradient. On a skipped step, and for a tensor
/// that sits the step out, it only clears.
#pragma once

#include <accel/detail/device/simd.hpp>
#include <accel/detail/kernels/step.hpp>
#include <accel/train/schedule.hpp>

#include <cmath>
#include <cstddef>
#include <cstdint>

namespace accel::detail {

/// What changes from update to update.
struct Rates {
  float rate;
  float step_size;   ///< AdamW's rate over its first bias correction.
  float root_scale;  ///< One over the root of its second.
};

/// For each gradient. The schedule goes by the model's updates, and the bias corrections by the tensor's own.
struct PrepareRates {
  Rates* rates;
  const StepState* state;
  const WeightInfo* targets;
  const std::uint64_t* missed;
  Curve curve;
  double lr_scale;
  double beta1;
  double beta2;

  ACCEL_HOST_DEVICE void operator()(std::size_t tensor) const {
    const double rate = curve.at(state->updates) * lr_scale * static_cast<double>(targets[tensor].lr_scale);
    const auto nth = static_cast<double>(state->updates - missed[tensor] + 1);
    rates[tensor] = {static_cast<float>(rate), static_cast<float>(rate / (1 - ::pow(beta1, nth))),
                     static_cast<float>(1 / ::sqrt(1 - ::pow(beta2, nth)))};
  }
};

/// What the optimizers share. `Rule::operator()(lanes, i, weight, gradient)` returns the new weights.
template <class Rule>
struct UpdateTile {
  static constexpr bool flushes_subnormals = true;  // Moments decay to them wherever a gradient stays 0.

  std::size_t size;
  AnyPointer gradient;
  float* weights;
  AnyPointer working_copy;
  float factor;
  bool apply;
  Rule rule;

  ACCEL_ANY_LANES void operator()(Lanes lanes, std::size_t i) const {
    if (apply) {
      const auto weight = rule(lanes, i, lanes.load(weights, i), lanes.load(gradient, i) * factor);
      lanes.store(weights, i, weight);
      if (working_copy) lanes.store(working_copy, i, weight);
    }
    lanes.store(gradient, i, 0.0F);
  }
};

/// The shift of a tensor that another optimizer updates.
inline constexpr std::size_t not_mine = SIZE_MAX;

/// `Kind::rule(at, rates, weight_decay)` gives the rule for the segment whose state begins at `at`.
template <class Kind>
struct Update {
  UpdateContext input;
  const Rates* rates;         ///< These two are by gradient.
  const std::size_t* shifts;  ///< From a segment's place in the shard's state down to that in this optimizer's.
  float weight_decay;
  Kind kind;

  ACCEL_HOST_DEVICE UpdateTile<typename Kind::Rule> operator()(std::size_t s) const {
    const Segment& segment = input.segments.table[s];
    const WeightInfo& target = input.targets[segment.tensor];
    const std::size_t shift = shifts[segment.tensor];
    return {shift == not_mine ? 0 : segment.size,
            input.segments.gradient(s),
            static_cast<float*>(target.at(segment).address),
            target.working_copy + segment.offset,
            input.unscaled ? 1.0F : input.state->factor,
            input.state->apply && !input.marks.sits_out(segment.tensor),
            kind.rule(shift == not_mine ? 0 : segment.state - shift, rates[segment.tensor],
                      target.weight_decay < 0 ? weight_decay : target.weight_decay)};
  }
};

struct AdamWKind {
  float* first;
  float* second;
  float rest1;  ///< 1 - beta, rounded once.
  float rest2;
  float epsilon;

  struct Rule {
    float* first;
    float* second;
    float rest1;
    float rest2;
    float epsilon;
    float decay;
    Rates rates;

    ACCEL_ANY_LANES typename Lanes::Float operator()(Lanes lanes, std::size_t i, const typename Lanes::Float& weight,
                                                     const typename Lanes::Float& gradient) const {
      const auto old_mean = lanes.load(first, i);
      const auto old_square = lanes.load(second, i);
      const auto mean = old_mean + (gradient - old_mean) * rest1;
      const auto square = old_square + (gradient * gradient - old_square) * rest2;
      lanes.store(first, i, mean);
      lanes.store(second, i, square);
      return weight - (weight * decay + mean * rates.step_size / (square.sqrt() * rates.root_scale + epsilon));
    }
  };

  [[nodiscard]] ACCEL_HOST_DEVICE Rule rule(std::size_t at, const Rates& rates, float weight_decay) const {
    return {first + at, second + at, rest1, rest2, epsilon, rates.rate * weight_decay, rates};
  }
};

struct SgdKind {
  float* velocity;  ///< Null without momentum.
  float momentum;

  struct Rule {
    float* velocity;
    float momentum;
    float weight_decay;
    float rate;

    ACCEL_ANY_LANES typename Lanes::Float operator()(Lanes lanes, std::size_t i, const typename Lanes::Float& weight,
                                                     const typename Lanes::Float& gradient) const {
      auto direction = gradient + weight * weight_decay;
      if (velocity != nullptr) {
        direction = lanes.load(velocity, i) * momentum + direction;
        lanes.store(velocity, i, direction);
      }
      return weight - direction * rate;
    }
  };

  [[nodiscard]] ACCEL_HOST_DEVICE Rule rule(std::size_t at, const Rates& rates, float weight_decay) const {
    return {velocity == nullptr ? nullptr : velocity + at, momentum, weight_decay, rates.rate};
  }
};

}  // namespace accel::detail
