/// @file
/// ACCEL_CHECK_GRADIENTS: names a gradient that was written after it was marked ready, or after the backward pass
/// had left its unit. Each is hashed then and again at the end of the step, and nothing may be sent in between.
#pragma once

#include <accel/detail/base/environment.hpp>
#include <accel/detail/comm/executor.hpp>
#include <accel/detail/kernels/hash.hpp>
#include <accel/detail/step/ready_tracker.hpp>
#include <accel/device/buffer.hpp>

#include <cstddef>
#include <utility>
#include <vector>

namespace accel::detail {

template <Backend B>
class LateWriteCheck {
  using Device = typename B::Device;

 public:
  LateWriteCheck(ProcessGroup<B>& group, const BucketPlan& plan)
      : group_(group),
        plan_(plan),
        hashes_(group.device(), flag(Environment::current(), "ACCEL_CHECK_GRADIENTS") ? 2 * plan.gradients.size() : 0) {
    require(!is_on() || plan.gradient_slots == 0, "ACCEL_CHECK_GRADIENTS needs every gradient whole until the step ",
            "ends. Check the program with its sharding at `optimizer`.");
  }

  [[nodiscard]] bool is_on() const noexcept { return hashes_.size() != 0; }

  void marked(std::size_t tensor, typename Device::Stream& writer) {
    if (!sealed_[tensor]) hash(tensor, writer, 0);
  }

  /// For a unit that the pass has left, or `no_unit`.
  void seal(std::size_t unit, const ReadyTracker& ready) {
    for (std::size_t t = 0; t < sealed_.size() && unit != no_unit; ++t) {
      if (plan_.unit_of[plan_.gradients[t].parameter] != unit || ready.is_complete(t)) continue;
      hash(t, group_.stream(), 0);
      sealed_[t] = true;
    }
  }

  /// At the end of the last pass.
  void verify(const ReadyTracker& ready) {
    auto& streams = group_.executor().streams();
    streams.order(streams.communication(), group_.stream());  // It has waited for the other streams that wrote.
    for (std::size_t t = 0; t < plan_.gradients.size(); ++t) hash(t, group_.stream(), 1);
    const std::vector<bool> sealed = std::exchange(sealed_, std::vector<bool>(sealed_.size()));
    const std::vector<double> hashes = group_.to_host(hashes_);
    for (std::size_t t = 0; t < plan_.gradients.size(); ++t) {
      if (plan_.gradients[t].frozen || !(sealed[t] || ready.is_complete(t)) || hashes[2 * t] == hashes[2 * t + 1])
        continue;
      require(!sealed[t], group_.who(), ": the gradient of ", quote(plan_.name_of(t)),
              " was written outside the scope of its unit, ",
              "where with sharded gradients it would be another unit's. Write it within pass.use().");
      throw UsageError(cat(group_.who(), ": the gradient of ", quote(plan_.name_of(t)),
                           " was written after it was marked ready, when it may have been sent. ",
                           "Call ready() after its last write, on the stream that writes it."));
    }
  }

 private:
  void hash(std::size_t tensor, typename Device::Stream& stream, std::size_t which) {
    const BucketPlan::GradientInfo& info = plan_.gradients[tensor];
    stream.reduce(info.size, HashElements{info.gradient}, hashes_.data() + 2 * tensor + which);
  }

  ProcessGroup<B>& group_;
  const BucketPlan& plan_;
  Buffer<double, Device> hashes_;
  std::vector<bool> sealed_ = std::vector<bool>(hashes_.size() / 2);  // By gradient, in this step.
};

}  // namespace accel::detail
