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

/// How a pass's loss combines the tokens or samples that it counts.
enum class LossKind : std::uint8_t {
  sum,  ///< It is their sum.
  mean  ///< It is their mean. Call BackwardPass::count first, and always multiply by BackwardPass::loss_scale.
};

namespace detail {

/// The types that a loss or a count may have in device memory.
template <class T>
concept ScalarElement = Element<T> && sizeof(T) >= 4;

template <Backend B>
class LossAccumulator;
template <Backend B>
class UnitSchedule;

}  // namespace detail

/// One backward pass over one batch. Through it, the model gets the loss scale and the memory for its gradients, and
/// says when each gradient is complete. It comes from DataParallel::backward_pass, and is valid until the next pass or
/// the end of the step.
template <Backend B>
class BackwardPass {
 public:
  /// The device's queue of work.
  using Stream = typename B::Device::Stream;

  /// @private
  BackwardPass(detail::StepEngine<B>& engine, detail::LossAccumulator<B>& losses, detail::UnitSchedule<B>& units,
               std::uint64_t number) noexcept
      : engine_(&engine), losses_(&losses), units_(&units), number_(number) {}

  /// Points to the factor to multiply the loss by. It is in device memory, so read it in work on the group's stream.
  [[nodiscard]] const float* loss_scale() const;

  /// Lets the pass read a unit's weights and add into its gradients, for as long as the result lives. Take the units
  /// from last to first, each at most once. Sharded gradients are sent after the scope has ended.
  UnitScope use(std::size_t unit, detail::Where where = detail::Where::current()) const;

  /// The parameter's gradient, in device memory. Add into it, and do not overwrite it. The address never changes. If
  /// the parameter is in a Unit, call this within the scope of `use`.
  template <Element T = float>
  [[nodiscard]] T* grad(std::size_t parameter) const {
    return static_cast<T*>(gradient(parameter, data_type<T>));
  }

  /// Says that the parameter's gradient is complete for this pass, once the work now on the group's stream is done. It
  /// may then be sent, so do not write it again. You may call this in any order, and from any thread.
  void ready(std::size_t parameter) const { mark(parameter, nullptr, {}); }

  /// The same, and checks that `address` is where accel has this gradient.
  void ready(std::size_t parameter, const void* address) const { mark(parameter, nullptr, address); }

  /// The same for a gradient that is written on another stream.
  void ready(std::size_t parameter, Stream& stream) const { mark(parameter, &stream, {}); }

  /// Refuses a `cudaStream_t`, which would otherwise pass for an address. Wrap it with Cuda::adopt.
  template <detail::Handle T>
  void ready(std::size_t parameter, T* native_stream) const = delete;

  /// Says how many tokens or samples the loss covers. The step divides its gradient by the total over all ranks and
  /// passes. Without this call, a pass counts its batch's samples, or 1 if it has no batch.
  template <class Number>
    requires std::is_arithmetic_v<Number>
  void count(Number items) const {
    set_count({static_cast<double>(items)});
  }

  /// The same for a count in device memory, which is a float, a double, or an integer of 32 or 64 bits.
  template <detail::ScalarElement T>
  void count(const T* items) const {
    set_count({0, items, data_type<T>});
  }

  /// Reports the pass's loss, without the loss scale. It is optional, and is used only for StepStatus::loss.
  void loss(double value) const { set_loss({value}); }

  /// The same for a loss in device memory.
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
