/// @file
/// Gradient averaging by itself, for a trainer that has its own optimizer, and perhaps its own gradient memory.
/// A step is: `begin_pass`, add into the gradients and mark each `ready`, `finish`, use the gradients, `clear`.
#pragma once

#include <accel/comm/process_group.hpp>
#include <accel/detail/step/gradient_reducer.hpp>
#include <accel/detail/step/stats_reducer.hpp>

#include <cmath>
#include <cstddef>
#include <vector>

namespace accel {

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
                  ReduceOp op = ReduceOp::mean, detail::Where where = detail::Where::current())
      : who_(detail::who(group.world())),
        reducer_(group, std::move(parameters), options, op, where),
        stats_(group, reducer_, where) {
    detail::require(op == ReduceOp::mean || op == ReduceOp::sum, "GradientBuckets takes a mean or a sum, not ",
                    name_of(op), '.');
    detail::require(reducer_.gain() == 1,
                    "a sum of f16 gradients could overflow where they are stored. Ask for the mean.");
    report_.unmarked.reserve(reducer_.plan().parameters.size());
  }

  [[nodiscard]] std::size_t bucket_count() const noexcept { return reducer_.plan().buckets.size(); }

  /// The parameter's gradient, in device memory. The address never changes.
  template <Element T = float>
  [[nodiscard]] T* grad(std::size_t parameter) const {
    return static_cast<T*>(reducer_.readiness().gradient(parameter, data_type<T>).address);
  }

  void begin_pass(const PassOptions& options = {}) {
    require_cleared("begin_pass");
    reducer_.begin_pass(options.last);
  }

  /// Says that this pass will not write the gradient again after the work now on `stream`, by default the group's.
  /// Gradients may be marked in any order, from any thread, or not at all. `address` is checked against `grad`.
  void ready(std::size_t parameter) { reducer_.ready(parameter, nullptr, {}); }
  void ready(std::size_t parameter, const void* address) { reducer_.ready(parameter, nullptr, address); }
  void ready(std::size_t parameter, Stream& stream) { reducer_.ready(parameter, &stream, {}); }
  template <detail::Handle T>
  void ready(std::size_t parameter, T* native_stream) = delete;  ///< Pass a Stream: see `Cuda::adopt`.

  /// Sends whatever is unsent. Later work on the group's stream sees the reduced gradients. Every rank calls this once
  /// a step, even if it made no pass.
  void finish() {
    require_cleared("finish");
    stats_.refuse_capture();
    stats_.finish(0, detail::DecideNothing{});
    finished_ = true;
  }

  /// Waits for the newest `finish`.
  [[nodiscard]] const GradientReport& report() {
    detail::require(stats_.steps() > 0, who_, ": there is no report before the first finish().");
    const double* record = stats_.read(stats_.steps() - 1);
    stats_.decode(record, report_);
    report_.norm = std::sqrt(record[detail::Field::squared_norm]);
    return report_;
  }

  /// Zeroes the gradients, on the group's stream. It ends every step, skipped ones too.
  void clear() {
    detail::require(std::exchange(finished_, false), who_, ": clear() comes after finish(), once a step.");
    reducer_.clear();
    reducer_.trace().end(detail::Span::update);
  }

 private:
  void require_cleared(const char* call) const {
    detail::require(!finished_, who_, ": ", call, " found the last step's gradients still there. Call clear() after ",
                    "the update, and after a skipped one.");
  }

  std::string who_;
  detail::GradientReducer<B> reducer_;
  detail::StepStatsReducer<B> stats_;
  GradientReport report_;
  bool finished_ = false;
};

}  // namespace accel
