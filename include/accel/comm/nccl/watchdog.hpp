/// @file
/// A thread that aborts the communicator when the job fails, and keeps the deadline of collectives that the host is
/// not waiting for through accel. An NCCL kernel spins until its peers come, so without this a cudaFree in a
/// destructor, or the program's own cudaStreamSynchronize, would wait for a dead rank for ever. Costs one event record
/// a collective.
#pragma once

#include <accel/comm/nccl/communicator.hpp>
#include <accel/device/cuda/cuda.hpp>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

namespace accel::detail {

class NcclWatchdog {
 public:
  NcclWatchdog(Control& control, NcclCommunicator& communicator, const Cuda& device)
      : control_(control),
        communicator_(communicator),
        end_of_newest_(device.make_event()),
        thread_([this](const std::stop_token& stop) { watch(stop); }) {}

  /// `call` has just been put on `stream`.
  void follow(const Call& call, const Cuda::Stream& stream) {
    const std::lock_guard lock(mutex_);
    stream.record(end_of_newest_);
    newest_ = call;
    in_flight_ = true;
    host_is_active();
  }

  /// The host is not stuck, or is keeping a deadline itself.
  void host_is_active() noexcept { active_.store(true, std::memory_order_relaxed); }

 private:
  static constexpr std::chrono::milliseconds period{50};

  void watch(const std::stop_token& stop) noexcept {
    std::optional<Control::Wait> deadline;
    std::mutex unshared;
    std::unique_lock lock(unshared);
    std::condition_variable_any alarm;
    try {
      while (!alarm.wait_for(lock, stop, period, [&] { return stop.stop_requested(); })) {
        communicator_.report_background_error();
        control_.check();
        const auto call = active_.exchange(false, std::memory_order_relaxed) ? std::nullopt : unfinished_call();
        if (!call) deadline.reset();
        if (call && !deadline) deadline.emplace(control_, *call);
        if (call) deadline->poll();
      }
    } catch (const Error& error) {
      control_.fail(error.message());
      communicator_.abort();
    }
  }

  std::optional<Call> unfinished_call() {
    const std::unique_lock lock(mutex_, std::try_to_lock);  // Whoever holds it may be stuck in CUDA.
    if (!lock) return control_.newest_call();
    in_flight_ = in_flight_ && !end_of_newest_.done();
    return in_flight_ ? std::optional(newest_) : std::nullopt;
  }

  Control& control_;
  NcclCommunicator& communicator_;
  std::atomic<bool> active_ = false;

  std::mutex mutex_;  // Guards the next three.
  Cuda::Event end_of_newest_;
  Call newest_;
  bool in_flight_ = false;

  std::jthread thread_;
};

}  // namespace accel::detail
