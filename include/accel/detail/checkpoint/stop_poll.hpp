/// @file
/// Asks all ranks after a step whether a signal has come, where that costs next to nothing: among the CPUs of one host,
/// and wherever steps are long. Other steps carry the request themselves, and a few more of them take little time.
/// Ranks agree on whether steps are long, so all make the same calls.
#pragma once

#include <accel/detail/base/clock.hpp>
#include <accel/detail/comm/executor.hpp>
#include <accel/detail/control/stop_request.hpp>
#include <accel/device/buffer.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace accel::detail {

template <Backend B>
class StopPoll {
  using Device = typename B::Device;

 public:
  /// In seconds. Asking costs CPUs a round trip between hosts, and a GPU the lead that its host has.
  static constexpr double long_step = Device::host_memory ? 0.02 : 0.25;

  /// Short steps are compared this often, and the answer is read `lag` steps later.
  static constexpr std::size_t period = 32;
  static constexpr std::size_t lag = 2;

  /// Unless it `listens` for signals, only accel's launcher can ask for a stop.
  explicit StopPoll(ProcessGroup<B>& group, double (*clock)() = now, bool listens = true)
      : group_(group),
        clock_(clock),
        device_(group.device(), 1),
        host_(group.device(), 1),
        compared_(group.device().make_event()),
        guard_(group) {
    if (listens) signals_.emplace(group.executor().job().stop_request());
  }

  /// On this rank.
  [[nodiscard]] bool has_had_signal() const noexcept { return signals_ && signals_->arrived(); }
  [[nodiscard]] bool signalled() const noexcept {
    return has_had_signal() || group_.executor().job().entry().should_stop;
  }

  /// Whether the next `after_step` will ask in any case.
  [[nodiscard]] bool asks() const noexcept {
    return steps_are_long_ || (Device::host_memory && group_.world().local_size == group_.size());
  }

  /// A collective call. True if the ranks were asked, and one has had a signal.
  [[nodiscard]] bool after_step(bool must_ask, const Caller& caller) {
    bool heard = false;
    if (must_ask || asks()) {
      heard = ask(caller);
    } else {
      compare_in_stream_order(caller);
    }
    const double time = clock_();
    short_steps_ = {short_steps_[1], time - step_began_ < long_step};
    step_began_ = time;
    return heard;
  }

 private:
  /// One long step alone is an evaluation or a save.
  [[nodiscard]] std::uint8_t is_slow() const noexcept { return short_steps_[0] || short_steps_[1] ? 0 : 1; }

  bool ask(const Caller& caller) {
    group_.synchronize(group_.stream());  // First, as most of a GPU's step passes here.
    std::array<std::uint8_t, 2> flags{signalled(), is_slow()};
    group_.all_reduce(flags, ReduceOp::max, caller);
    steps_are_long_ = flags[1] != 0;
    unasked_ = 0;
    return flags[0] != 0;
  }

  void compare_in_stream_order(const Caller& caller) {
    auto& stream = group_.stream();
    if (++unasked_ == period) {
      *host_.data() = is_slow();
      stream.copy(device_.data(), host_.data(), 1);
      group_.all_reduce(device_, ReduceOp::max, stream, caller);
      stream.copy(host_.data(), device_.data(), 1);
      stream.record(compared_);
    } else if (unasked_ == period + lag) {
      group_.wait(compared_);
      steps_are_long_ = *host_.data() != 0;
      unasked_ = 0;
    }
  }

  ProcessGroup<B>& group_;
  double (*clock_)();
  std::optional<StopListener> signals_;
  double step_began_ = clock_();
  std::array<bool, 2> short_steps_{};  // This rank's last two.
  bool steps_are_long_ = true;         // Until they have been timed.
  std::size_t unasked_ = 0;
  Buffer<std::uint8_t, Device> device_;
  PinnedBuffer<std::uint8_t, Device> host_;
  typename Device::Event compared_;
  StreamGuard<B> guard_;
};

}  // namespace accel::detail
