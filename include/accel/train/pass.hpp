/// @file
/// One backward pass of DataParallel: where the model gets its loss scale and its gradients, and says what it counted.
#pragma once

#include <accel/detail/kernels/step.hpp>
#include <accel/train/buckets.hpp>
#include <accel/train/unit.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>

namespace accel {

/// What a pass's loss is, over the tokens or samples that it counts.
enum class LossKind : std::uint8_t { sum, mean };

namespace detail {

/// The types that a loss or a count may have in device memory.
template <class T>
concept ScalarElement = Element<T> && sizeof(T) >= 4;

template <Backend B>
class LossAccumulator;
template <Backend B>
class UnitSchedule;

}  // namespace detail

/// A handle that is good until the next pass or the end of the step.
template <Backend B>
class BackwardPass {
 public:
  using Stream = typename B::Device::Stream;

  BackwardPass(detail::StepEngine<B>& engine, detail::LossAccumulator<B>& losses, detail::UnitSchedule<B>& units,
               std::uint64_t number) noexcept
      : engine_(&engine), losses_(&losses), units_(&units), number_(number) {}

  /// What to multiply the loss by, in device memory, good in the order of the group's stream.
  [[nodiscard]] const float* loss_scale() const;

  /// Lets the backward pass use a unit's weights and add into its gradients. Units come from last to first, each once
  /// at most. Sharded gradients are sent when the scope has ended.
  UnitScope use(std::size_t unit, detail::Where where = detail::Where::current()) const;

  /// The gradient to add into, in device memory. The address never changes. A unit's needs the scope of `use`.
  template <Element T = float>
  [[nodiscard]] T* grad(std::size_t parameter) const {
    return static_cast<T*>(gradient(parameter, data_type<T>));
  }

  /// As GradientBuckets::ready.
  void ready(std::size_t parameter) const { mark(parameter, nullptr, {}); }
  void ready(std::size_t parameter, const void* address) const { mark(parameter, nullptr, address); }
  void ready(std::size_t parameter, Stream& stream) const { mark(parameter, &stream, {}); }
  template <detail::Handle T>
  void ready(std::size_t parameter, T* native_stream) const = delete;  ///< Pass a Stream: see `Cuda::adopt`.

  /// How many tokens or samples the loss covers: a host number, or a pointer to device memory. By default, the
  /// batch's samples, or 1 for a pass without a batch.
  template <class Number>
    requires std::is_arithmetic_v<Number>
  void count(Number items) const {
    set_count({static_cast<double>(items)});
  }
  template <detail::ScalarElement T>
  void count(const T* items) const {
    set_count({0, items, data_type<T>});
  }

  /// The unscaled loss, for StepStatus alone.
  void loss(double value) const { set_loss({value}); }
  template <detail::ScalarElement T>
  void loss(const T* value) const {
    set_loss({0, value, data_type<T>});
  }

 private:
  [[nodiscard]] void* gradient(std::size_t parameter, DataType type) const;
  void mark(std::size_t parameter, Stream* stream, std::optional<const void*> address) const;
  void set_count(const detail::Scalar& items) const;
  void set_loss(const detail::Scalar& value) const;
  void require_open() const;

  detail::StepEngine<B>* engine_;
  detail::LossAccumulator<B>* losses_;
  detail::UnitSchedule<B>* units_;
  std::uint64_t number_;
};

}  // namespace accel

#ifndef ACCEL_COMPILED
#include <accel/detail/step/pass-inl.hpp>
#endif
