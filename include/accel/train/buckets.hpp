/// @file
/// Gradient averaging by itself.
#pragma once

#include <accel/comm/process_group.hpp>
#include <accel/train/bucket_options.hpp>
#include <accel/train/parameter.hpp>
#include <accel/train/shard.hpp>
#include <accel/train/status.hpp>

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

namespace accel {

namespace detail {
template <Backend B>
class StepEngine;
}  // namespace detail

/// The options of one backward pass.
struct PassOptions {
  /// Whether this is the step's last pass, which sends the gradients. Earlier passes only accumulate them.
  bool last = true;
};

/// Averages gradients over the ranks and does nothing else, for a trainer that has its own optimizer and perhaps its
/// own memory for gradients. Most programs want DataParallel instead.
///
/// In each step, call `begin_pass`, add into each gradient and call `ready` for it, call `finish`, use the averaged
/// gradients, and call `clear`.
template <Backend B>
class GradientBuckets {
 public:
  using Stream = typename B::Device::Stream;  ///< The device's queue of work.

  /// Checks that all ranks describe the same model, and clears the gradients. This is a collective call. `op` says
  /// whether the result is the mean or the sum over the ranks.
  GradientBuckets(ProcessGroup<B>& group, std::vector<Parameter> parameters, const BucketOptions& options = {},
                  ReduceOp op = ReduceOp::mean, detail::Where where = detail::Where::current());
  GradientBuckets(const GradientBuckets&) = delete;
  GradientBuckets& operator=(const GradientBuckets&) = delete;
  ~GradientBuckets();

  /// The number of buckets that the gradients are sent in.
  [[nodiscard]] std::size_t bucket_count() const noexcept;

  /// The gradient of the parameter at this position, in device memory. The address never changes.
  template <Element T = float>
  [[nodiscard]] T* grad(std::size_t parameter) const {
    return static_cast<T*>(gradient(parameter, data_type<T>));
  }

  /// Begins a backward pass.
  void begin_pass(const PassOptions& options = {});

  /// Says that the parameter's gradient is complete for this pass, once the work now on the group's stream is done. It
  /// may then be sent, so do not write it again. You may call this in any order, from any thread, or not at all.
  void ready(std::size_t parameter) { mark(parameter, nullptr, {}); }

  /// The same, and checks that `address` is where accel has this gradient.
  void ready(std::size_t parameter, const void* address) { mark(parameter, nullptr, address); }

  /// The same for a gradient that is written on another stream.
  void ready(std::size_t parameter, Stream& stream) { mark(parameter, &stream, {}); }

  /// Refuses a `cudaStream_t`, which would otherwise pass for an address. Wrap it with Cuda::adopt.
  template <detail::Handle T>
  void ready(std::size_t parameter, T* native_stream) = delete;

  /// Sends the gradients that have not been sent yet. Later work on the group's stream sees the reduced gradients.
  /// Every rank calls this once in each step, even if it made no pass.
  void finish();

  /// Waits for the latest `finish`, and returns the gradients' norm and whether they are finite.
  [[nodiscard]] const GradientReport& report();

  /// Sets the gradients to zero, on the group's stream. Call it at the end of every step, skipped ones too.
  void clear();

 private:
  [[nodiscard]] void* gradient(std::size_t parameter, DataType type) const;
  void mark(std::size_t parameter, Stream* stream, std::optional<const void*> address);
  void require_cleared(const char* call) const;

  std::unique_ptr<detail::StepEngine<B>> engine_;
  GradientReport report_;
};

}  // namespace accel

#ifndef ACCEL_COMPILED
#include <accel/detail/step/buckets-inl.hpp>
#endif
