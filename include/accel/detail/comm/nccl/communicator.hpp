/// @file
/// An ncclComm_t that can always be aborted. NCCL promises a safe abort only of a non-blocking communicator that no
/// thread is inside, so every call takes one lock and returns only when the communicator is no longer in progress.
#pragma once

#include <accel/detail/base/clock.hpp>
#include <accel/detail/base/log.hpp>
#include <accel/detail/comm/nccl/result.hpp>
#include <accel/detail/comm/nccl/version.hpp>
#include <accel/detail/control/group_context.hpp>
#include <accel/detail/device/cuda/stream.hpp>

#include <nccl.h>
#include <unistd.h>
#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <limits>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

namespace accel::detail {

/// False as soon as the thread is asked to stop.
inline bool sleep_unless_stopped(const std::stop_token& stop, std::chrono::duration<double> time) {
  std::mutex unshared;
  std::unique_lock lock(unshared);
  (void)std::condition_variable_any().wait_for(lock, stop, time, [] { return false; });
  return !stop.stop_requested();  // Not the wait's result: libstdc++ gives false for a request that races with it.
}

inline constexpr std::chrono::seconds abort_timeout{30};

/// Ends the process unless it is destroyed in time, because even an abort has been known to hang.
class HardExit {
 public:
  HardExit(std::chrono::duration<double> timeout, std::string why)
      : timer_([timeout, why = std::move(why)](const std::stop_token& stop) {
          if (!sleep_unless_stopped(stop, timeout)) return;
          notice(why);
          ::_exit(1);
        }) {}

 private:
  std::jthread timer_;
};

class NcclCommunicator {
 public:
  /// With `borrowed`, that variable's communicator is used. It stays the caller's, unless it has to be aborted: that
  /// frees it, so the destructor then sets the variable to null.
  explicit NcclCommunicator(GroupContext& group, ncclComm_t* borrowed = nullptr)
      : group_(group), job_(group.job()), borrowed_(borrowed), handle_(borrowed != nullptr ? *borrowed : nullptr) {
    check_nccl_version(group.is_world() && group.world().rank == 0);
  }

  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;

  ~NcclCommunicator() {
    if (borrowed_ == nullptr) abort();
    if (borrowed_ != nullptr && aborted_) *borrowed_ = nullptr;
  }

  [[nodiscard]] bool borrowed() const noexcept { return borrowed_ != nullptr; }

  /// A collective call, on the current device. A sub-group starts afresh too: ncclCommSplit needs NCCL 2.18.
  void connect() {
    ncclUniqueId id{};
    const World& world = group_.world();
    if (world.rank == 0) call(job_.newest_call(), "ncclGetUniqueId", [&](auto) { return ncclGetUniqueId(&id); });
    const auto ids = group_.all_gather_text({id.internal, world.rank == 0 ? sizeof id.internal : 0}, "the NCCL id");
    ids[0].copy(id.internal, sizeof id.internal);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    call(job_.newest_call(), "ncclCommInitRank",
         [&](auto) { return ncclCommInitRankConfig(&handle_, world.size, id, world.rank, &config); });
  }

  /// Runs `function(handle)` to completion, on behalf of `purpose`. Any failure ends the communicator and the job.
  template <class Function>
  void call(const Call& purpose, std::string_view name, const Function& function) {
    try {
      const std::lock_guard lock(mutex_);
      check();
      ncclResult_t result = function(handle_);
      poll_until(job_, purpose, [&] { return (result = state_after(result, handle_)) != ncclInProgress; });
      if (result == ncclSuccess) return;
      const std::string what = cat(name, " failed: ", describe(result, handle_));
      if (!fail_job(result, what)) job_.check();
      throw DeviceError(what);
    } catch (...) {
      abort();
      throw;
    }
  }

  /// Fails the job if NCCL has met an error in the background. Does nothing while another thread is inside NCCL.
  void report_background_error() {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    const ncclResult_t result = lock && handle_ != nullptr ? state_of(handle_) : ncclSuccess;
    if (result != ncclSuccess && result != ncclInProgress)
      fail_job(result, "NCCL failed: " + describe(result, handle_));
  }

  /// Throws once aborted, because collectives then end without their results.
  void check() const {
    if (!aborted_) [[likely]] {
      return;
    }
    job_.check();
    throw JobError(cat(who(job_.world()), ": its NCCL communicator was aborted after an earlier error."));
  }

  /// From any thread.
  void abort() noexcept {
    if (closed_ || aborted_.exchange(true)) return;
    const HardExit hard_exit(abort_timeout,
                             cat(who(job_.world()), ": NCCL did not abort in time, so the process ends."));
    const std::lock_guard lock(mutex_);
    const RelaxedCapture relaxed;
    if (handle_ != nullptr) warn_unless_done(ncclCommAbort(std::exchange(handle_, nullptr)), "ncclCommAbort");
  }

  /// The orderly end of its own, once the streams are drained. It can wait for the host's other ranks.
  void close(int gpu) noexcept {
    const std::lock_guard lock(mutex_);
    if (handle_ == nullptr) return;
    ncclResult_t result = state_after(ncclCommFinalize(handle_), handle_);
    const double limit = std::min(job_.timeout(), close_timeout());
    for (Stopwatch clock; result == ncclInProgress && !aborted_ && clock.seconds() < limit;) {
      sleep_for(100e-6);
      result = state_of(handle_);
    }
    if (result != ncclSuccess) return;  // The destructor aborts.
    destroy(gpu);
    closed_ = true;
  }

 private:
  /// The job goes on after a sub-group, so a rank that keeps one for longer must not hold up the others.
  [[nodiscard]] double close_timeout() const noexcept {
    return group_.is_world() ? std::numeric_limits<double>::max() : 5;
  }

  /// ncclCommDestroy waits for the host's slowest rank and cannot be aborted. So it gets a thread, which is left behind
  /// if the job fails meanwhile, or at the timeout.
  void destroy(int gpu) {
    const auto done = std::make_shared<std::atomic<bool>>(false);
    std::thread destroyer([handle = std::exchange(handle_, nullptr), gpu, done] {
      warn_on_failure(cudaSetDevice(gpu), "selecting a GPU");  // Or NCCL would make a context on GPU 0.
      const RelaxedCapture relaxed;
      warn_unless_done(ncclCommDestroy(handle), "ncclCommDestroy");
      *done = true;
    });
    for (Stopwatch clock; !*done && !aborted_ && clock.seconds() < close_timeout();) sleep_for(1e-3);
    *done ? destroyer.join() : destroyer.detach();
  }

  /// Whether this is the job's first failure. A killed process may close its control channel only after its GPU has
  /// been released.
  bool fail_job(ncclResult_t result, const std::string& what) {
    job_.lose_connection(what, result == ncclRemoteError ? 3 : result == ncclSystemError ? 0.25 : 0);
    return job_.failed_with(what) && job_.failure()->text.starts_with(who(job_.world()));
  }

  static void warn_unless_done(ncclResult_t result, std::string_view name) noexcept {
    if (result != ncclSuccess && result != ncclInProgress) warn(name, " failed: ", ncclGetErrorString(result), '.');
  }

  GroupContext& group_;
  Job& job_;
  ncclComm_t* borrowed_;
  std::atomic<bool> aborted_ = false;
  std::atomic<bool> closed_ = false;
  std::mutex mutex_;  // Guards handle_, and all use of it.
  ncclComm_t handle_;
};

}  // namespace accel::detail
