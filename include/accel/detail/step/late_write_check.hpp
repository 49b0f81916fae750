/// @file
/// ACCEL_CHECK_GRADIENTS: names a gradient that was written after it was marked ready. Each is hashed when it is
/// marked and again at the end of the step, and nothing may be sent in between.
#pragma once

#include <accel/detail/base/environment.hpp>
#include <accel/detail/comm/executor.hpp>
#include <accel/detail/kernels/hash.hpp>
#include <accel/detail/step/ready_tracker.hpp>
#include <accel/device/buffer.hpp>

#include <cstddef>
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

  void marked(std::size_t tensor, typename Device::Stream& writer) { hash(tensor, writer, 0); }

  /// At the end of the last pass.
  void verify(const ReadyTracker& ready) {
    auto& streams = group_.executor().streams();
    streams.order(streams.communication(), group_.stream());  // It has waited for the other streams that wrote.
    for (std::size_t t = 0; t < plan_.gradients.size(); ++t) hash(t, group_.stream(), 1);
    const std::vector<double> hashes = group_.to_host(hashes_);
    for (std::size_t t = 0; t < plan_.gradients.size(); ++t) {
      if (plan_.gradients[t].frozen || !ready.is_complete(t) || hashes[2 * t] == hashes[2 * t + 1]) continue;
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
};

}  // namespace accel::detail
