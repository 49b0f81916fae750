/// @file
/// Aborts the communicator when the job fails, and keeps the deadline of collectives that the host is not waiting for
/// through accel. An NCCL kernel spins until its peers come, so without this a cudaFree in a destructor, or the
/// program's own cudaStreamSynchronize, would wait for a dead rank for ever. Costs one event record a collective.
///
/// Such a cudaFree can hold up every other thread's CUDA calls, so the thread that aborts makes none: a second one asks
/// CUDA whether the newest collective has ended.
#pragma once

#include <accel/detail/comm/nccl/communicator.hpp>
#include <accel/device/cuda/cuda.hpp>

#include <atomic>
#include <chrono>
#include <mutex>
#include <optional>
#include <thread>

namespace accel::detail {

class NcclWatchdog {
 public:
  NcclWatchdog(Job& job, NcclCommunicator& communicator, const Cuda& device)
      : job_(job),
        communicator_(communicator),
        end_of_newest_(device.make_event()),
        prober_([this](const std::stop_token& stop) { probe(stop); }),
        guard_([this](const std::stop_token& stop) { guard(stop); }) {}

  /// A collective has just been put on `stream`.
  void follow(const Cuda::Stream& stream) {
    const std::lock_guard lock(mutex_);
    stream.record(end_of_newest_);
    in_flight_ = true;
    host_is_active();
  }

  /// The host is not stuck, or is keeping a deadline itself.
  void host_is_active() noexcept { active_.store(true, std::memory_order_relaxed); }

 private:
  static constexpr std::chrono::milliseconds period{50};

  void probe(const std::stop_token& stop) noexcept {
    try {
      while (sleep_unless_stopped(stop, period)) {
        const std::lock_guard lock(mutex_);
        if (in_flight_ && end_of_newest_.done()) in_flight_ = false;
      }
    } catch (const Error& error) {
      job_.fail(error);
    }
  }

  void guard(const std::stop_token& stop) noexcept {
    std::optional<Deadline> deadline;
    try {
      while (sleep_unless_stopped(stop, period)) {
        communicator_.report_background_error();
        job_.check();
        if (active_.exchange(false, std::memory_order_relaxed) || !in_flight_.load(std::memory_order_relaxed)) {
          deadline.reset();
        } else {
          (deadline ? *deadline : deadline.emplace(job_, job_.newest_call())).poll();
        }
      }
    } catch (const Error& error) {
      job_.fail(error);
      communicator_.abort();
    }
  }

  Job& job_;
  NcclCommunicator& communicator_;
  std::atomic<bool> active_ = false;

  std::mutex mutex_;  // Guards the event, and writes to in_flight_.
  Cuda::Event end_of_newest_;
  std::atomic<bool> in_flight_ = false;

  std::jthread prober_;
  std::jthread guard_;
};

}  // namespace accel::detail
