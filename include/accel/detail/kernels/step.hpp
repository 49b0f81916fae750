/// @file
/// What a step decides on the device, and the small kernels that decide it, in the order unscale, check, clip.
#pragma once

#include <accel/core/view.hpp>
#include <accel/detail/base/bits.hpp>
#include <accel/detail/kernels/gradients.hpp>
#include <accel/detail/kernels/step_record.hpp>
#include <accel/detail/kernels/weights.hpp>
#include <accel/train/loss_scaler.hpp>
#include <accel/train/status.hpp>

#include <cmath>
#include <cstddef>
#include <cstdint>

namespace accel::detail {

struct StepState {
  LossScaler scaler;
  float scale = 1;  ///< The scaler's, and its inverse, where kernels can point at them.
  float unscale = 1;
  float seed = 1;    ///< For a mean loss: the scale times this pass's count.
  float factor = 0;  ///< Turns what is in the arena into the clipped mean gradient.
  bool apply = false;
  bool halted = false;  ///< A step was not reduced by all ranks, so neither it nor a later one is applied.
  std::uint64_t updates = 0;
  double pass_loss = 0;
  double pass_count = 0;

  static StepState starting_from(const LossScaler& scaler) noexcept {
    StepState state{scaler};
    state.publish_scale();
    return state;
  }

  ACCEL_HOST_DEVICE void publish_scale() noexcept {
    scale = scaler.scale();
    unscale = static_cast<float>(1 / static_cast<double>(scale));
  }
};

/// A number from the host, or one in device memory.
struct Scalar {
  double value = 0;
  const void* address = nullptr;
  DataType type = DataType::f64;

  [[nodiscard]] ACCEL_HOST_DEVICE double read() const {
    if (address == nullptr) return value;
    switch (type) {
      case DataType::f32: return static_cast<double>(*static_cast<const float*>(address));
      case DataType::i32: return *static_cast<const std::int32_t*>(address);
      case DataType::i64: return static_cast<double>(*static_cast<const std::int64_t*>(address));
      default: return *static_cast<const double*>(address);
    }
  }
};

struct KeepScalar {
  Scalar from;
  double* to;

  ACCEL_HOST_DEVICE void operator()(std::size_t /*only*/) const { *to = from.read(); }
};

/// Weighting a mean by its count turns it back into a sum.
struct SeedMean {
  StepState* state;
  Scalar count;

  ACCEL_HOST_DEVICE void operator()(std::size_t /*only*/) const {
    state->seed = state->scale * static_cast<float>(count.read());
  }
};

struct AddPass {
  double* record;
  Scalar loss;
  Scalar count;
  bool mean;
  bool exact;

  ACCEL_HOST_DEVICE void operator()(std::size_t /*only*/) const {
    const double counted = count.read();
    if (counted != 0) record[Field::loss] += term(mean ? loss.read() * counted : loss.read());
    record[Field::count] += term(counted);
  }

  /// Multiples of 2^-24 add up exactly, in any order, until their sum reaches 2^29.
  [[nodiscard]] ACCEL_HOST_DEVICE double term(double value) const {
    return exact ? ::rint(value * 0x1p24) * 0x1p-24 : value;
  }
};

struct DecideStep {
  StepState* state;
  std::size_t ranks;
  double gain;
  double clip_norm;  ///< 0 for none.

  ACCEL_HOST_DEVICE void operator()(double* record) const {
    const double count = record[Field::count];
    Verdict verdict = record[Field::first_non_finite] < 0 ? Verdict::update : Verdict::overflow;
    if (!is_finite(count) || count <= 0) verdict = Verdict::empty;
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      if ((static_cast<unsigned>(record[Field::requests + rank]) & skip_request) != 0) verdict = Verdict::requested;
    }
    state->apply = verdict == Verdict::update;
    if (state->apply) {
      const double norm = ::sqrt(record[Field::squared_norm]) * gain / count;
      const double clip = clip_norm > 0 && norm + 1e-6 > clip_norm ? clip_norm / (norm + 1e-6) : 1;
      state->factor = static_cast<float>(clip * gain / count / static_cast<double>(state->scale));
    }
    record[Field::verdict] = static_cast<int>(verdict);
    record[Field::updates] = static_cast<double>(state->updates);
    record[Field::scale] = static_cast<double>(state->scale);
    if (verdict == Verdict::update || verdict == Verdict::overflow) state->scaler.advance(state->apply);
    record[Field::stuck] = state->scaler.stuck() ? 1 : 0;
    state->publish_scale();
  }

  ACCEL_HOST_DEVICE void halt() const {
    state->apply = false;
    state->halted = true;
  }
};

struct PublishScale {
  StepState* state;

  ACCEL_HOST_DEVICE void operator()(std::size_t /*only*/) const { state->publish_scale(); }
};

/// For each gradient.
struct CountUpdate {
  StepState* state;
  Marks marks;
  std::uint64_t* missed;

  ACCEL_HOST_DEVICE void operator()(std::size_t tensor) const {
    if (!state->apply) return;
    if (tensor == 0) ++state->updates;
    if (marks.sits_out(tensor)) ++missed[tensor];
  }
};

/// All that an optimizer's kernels need, in device memory.
struct UpdateContext {
  Segments segments;
  std::size_t count;
  const WeightInfo* targets;
  const StepState* state;
  Marks marks;
  bool unscaled;  ///< The gradients have been multiplied by the state's factor already.
};

}  // namespace accel::detail
