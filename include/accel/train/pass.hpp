/// @file
/// One backward pass of DataParallel: where the model gets its seed and its gradients, and says what it counted.
#pragma once

#include <accel/detail/kernels/step.hpp>
#include <accel/detail/step/gradient_reducer.hpp>
#include <accel/detail/step/loss_accumulator.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>

namespace accel {

/// What a pass's loss is, over the tokens or samples that it counts.
enum class LossKind : std::uint8_t { sum, mean };

namespace detail {

/// The types in which a loss or a count may lie in device memory.
template <class T>
concept ScalarElement = Element<T> && sizeof(T) >= 4;

}  // namespace detail

/// A handle that is good until the next pass or the end of the step.
template <Backend B>
class BackwardPass {
 public:
  using Stream = typename B::Device::Stream;

  BackwardPass(detail::GradientReducer<B>& reducer, detail::LossAccumulator<B>& losses, std::uint64_t number) noexcept
      : reducer_(&reducer), losses_(&losses), number_(number) {}

  /// What to multiply the loss by, in device memory, good in the order of the group's stream.
  [[nodiscard]] const float* loss_scale() const { return losses().seed(); }

  /// The gradient to add into, in device memory. The address never changes.
  template <Element T = float>
  [[nodiscard]] T* grad(std::size_t parameter) const {
    return static_cast<T*>(reducer().readiness().gradient(parameter, data_type<T>).address);
  }

  /// As GradientBuckets::ready.
  void ready(std::size_t parameter) const { reducer().ready(parameter, nullptr, {}); }
  void ready(std::size_t parameter, const void* address) const { reducer().ready(parameter, nullptr, address); }
  void ready(std::size_t parameter, Stream& stream) const { reducer().ready(parameter, &stream, {}); }
  template <detail::Handle T>
  void ready(std::size_t parameter, T* native_stream) const = delete;  ///< Pass a Stream: see `Cuda::adopt`.

  /// How many tokens or samples the loss covers: a host number, or a pointer to device memory. By default, the
  /// batch's samples, or 1 for a pass without a batch.
  template <class Number>
    requires std::is_arithmetic_v<Number>
  void count(Number items) const {
    losses().count({static_cast<double>(items)});
  }
  template <detail::ScalarElement T>
  void count(const T* items) const {
    losses().count({0, items, data_type<T>});
  }

  /// The unscaled loss, for StepStatus alone.
  void loss(double value) const { losses().loss({value}); }
  template <detail::ScalarElement T>
  void loss(const T* value) const {
    losses().loss({0, value, data_type<T>});
  }

 private:
  [[nodiscard]] detail::LossAccumulator<B>& losses() const {
    losses_->require_open(number_);
    return *losses_;
  }
  [[nodiscard]] detail::GradientReducer<B>& reducer() const {
    losses_->require_open(number_);
    return *reducer_;
  }

  detail::GradientReducer<B>* reducer_;
  detail::LossAccumulator<B>* losses_;
  std::uint64_t number_;
};

}  // namespace accel
