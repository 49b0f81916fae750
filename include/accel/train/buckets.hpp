/// @file
/// Gradient averaging by itself, for a trainer that has its own optimizer, and perhaps its own gradient memory.
/// A step is: `begin_pass`, add into the gradients and mark each `ready`, `finish`, use the gradients, `clear`.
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

struct PassOptions {
  bool last = true;  ///< The step's last pass sends buckets as they fill. The others only accumulate.
};

template <Backend B>
class GradientBuckets {
 public:
  using Stream = typename B::Device::Stream;

  /// A collective call, which checks that all ranks describe the same model, and clears the gradients.
  /// `op` is mean or sum, over ranks.
  GradientBuckets(ProcessGroup<B>& group, std::vector<Parameter> parameters, const BucketOptions& options = {},
                  ReduceOp op = ReduceOp::mean, detail::Where where = detail::Where::current());
  GradientBuckets(const GradientBuckets&) = delete;
  GradientBuckets& operator=(const GradientBuckets&) = delete;
  ~GradientBuckets();

  [[nodiscard]] std::size_t bucket_count() const noexcept;

  /// The parameter's gradient, in device memory. The address never changes.
  template <Element T = float>
  [[nodiscard]] T* grad(std::size_t parameter) const {
    return static_cast<T*>(gradient(parameter, data_type<T>));
  }

  void begin_pass(const PassOptions& options = {});

  /// Says that this pass will not write the gradient again after the work now on `stream`, by default the group's.
  /// Gradients may be marked in any order, from any thread, or not at all. `address` is checked against `grad`.
  void ready(std::size_t parameter) { mark(parameter, nullptr, {}); }
  void ready(std::size_t parameter, const void* address) { mark(parameter, nullptr, address); }
  void ready(std::size_t parameter, Stream& stream) { mark(parameter, &stream, {}); }
  template <detail::Handle T>
  void ready(std::size_t parameter, T* native_stream) = delete;  ///< Pass a Stream: see `Cuda::adopt`.

  /// Sends whatever is unsent. Later work on the group's stream sees the reduced gradients. Every rank calls this once
  /// a step, even if it made no pass.
  void finish();

  /// Waits for the newest `finish`.
  [[nodiscard]] const GradientReport& report();

  /// Zeroes the gradients, on the group's stream. It ends every step, skipped ones too.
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
