/// @file
/// A rank's two streams, and all of the host's waiting for them. A rank's groups share them, so that all of its
/// communication runs in the order in which it was asked for, which NCCL needs.
#pragma once

#include <accel/comm/backend.hpp>
#include <accel/detail/base/clock.hpp>
#include <accel/detail/comm/call_guard.hpp>
#include <accel/detail/comm/sweeps.hpp>
#include <accel/detail/control/deadline.hpp>
#include <accel/detail/device/timestamp.hpp>
#include <accel/device/buffer.hpp>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstring>
#include <exception>
#include <memory>
#include <utility>
#include <vector>

namespace accel::detail {

struct CheckpointsUse;
class ModelMemory;

template <Backend B>
class Streams {
 public:
  using Device = typename B::Device;
  using Stream = typename Device::Stream;
  using Event = typename Device::Event;

  static constexpr std::size_t staging_bytes = Device::host_memory ? 0 : std::size_t{1} << 20U;

  Streams(Job& job, const Device& device)
      : job_(job),
        fence_(device.make_event()),
        failed_(device, 1),
        waited_(device, 1),
        staged_on_host_(device, staging_bytes),
        staged_on_device_(device, 2 * staging_bytes),
        compute_(device.make_stream(StreamUse::compute)),
        communication_(device.make_stream(StreamUse::communication)) {
    if constexpr (has_scratch) {
      compute_.reserve_scratch();
      communication_.reserve_scratch();
    }
    if constexpr (!Device::host_memory) job_.add_failure_flag(failed_.data());
  }

  Streams(const Streams&) = delete;
  Streams& operator=(const Streams&) = delete;
  ~Streams() {
    if (!Device::host_memory && !job_.is_forked_copy()) job_.remove_failure_flag(failed_.data());
  }

  /// For kernels: it is not 0 once a collective may have ended without its result. A CPU's streams drop the work that
  /// follows such a one, so there it stays 0.
  [[nodiscard]] const int* failure_flag() const noexcept { return failed_.data(); }

  /// Runs `work` when the job has failed. In it, copies between the host and the device work again.
  template <class Work>
  void alone(const Work& work) {
    quiesce();
    alone_ = true;
    try {
      work();
    } catch (...) {
      alone_ = false;
      throw;
    }
    alone_ = false;
  }

  /// A wait checks every backend whose work may be on the streams.
  void attach(B& backend) { backends_.push_back(&backend); }
  void detach(B& backend) noexcept { std::erase(backends_, &backend); }
  [[nodiscard]] std::size_t groups() const noexcept { return backends_.size(); }

  [[nodiscard]] Stream& compute() noexcept { return compute_; }
  [[nodiscard]] Stream& communication() noexcept { return communication_; }

  /// The models whose memory these streams write.
  [[nodiscard]] std::vector<ModelMemory*>& models() noexcept { return models_; }

  /// The rank's Checkpoints that have been resumed.
  [[nodiscard]] std::vector<std::shared_ptr<CheckpointsUse>>& checkpoints() noexcept { return checkpoints_; }

  /// On a group's rank 0, the ranks of the job that have been named as stragglers, by any model.
  [[nodiscard]] std::vector<int>& stragglers() noexcept { return stragglers_; }

  /// How many of a framework's backward passes are running whose loss has a count or a scale on it.
  [[nodiscard]] std::atomic<int>& weighted_passes() noexcept { return weighted_passes_; }

  [[nodiscard]] Sweeps<B>& sweeps() noexcept { return sweeps_; }
  [[nodiscard]] bool has_sweeps() const noexcept { return sweeps_.has_models(); }
  [[nodiscard]] CallGuard::Threads& calling_threads() noexcept { return calling_threads_; }

  /// For host values on their way: `staging_bytes` of pinned memory, and twice that on the device.
  [[nodiscard]] std::byte* staged_on_host() noexcept { return staged_on_host_.data(); }
  [[nodiscard]] std::byte* staged_on_device() noexcept { return staged_on_device_.data(); }

  void set_compute(Stream stream) {
    synchronize();
    if constexpr (has_scratch) stream.take_scratch(compute_);
    compute_ = std::move(stream);
  }

  /// Call these around whatever may hold the compute stream up for other ranks. Once a model has asked for it, they
  /// time the wait in stream order, so the host waits for nothing. `total`, in device memory, gets the seconds so far.
  void begin_wait() { time_wait(false, nullptr); }
  void end_wait(double* total = nullptr) { time_wait(true, total); }

  /// The kernel is named only here, so that a program without a model links without accel's kernels.
  void time_waits() noexcept {
    launch_timer_ = [](Stream& stream, TimeWait timer) { stream.for_each(1, timer); };
  }

  /// Whether computing stands still while `stream` communicates.
  [[nodiscard]] bool holds_up_compute(const Stream& stream) const noexcept {
    if constexpr (Device::host_memory) {
      if (stream.is_inline() && compute_.is_inline()) return true;
    }
    return &stream == &compute_;
  }

  /// A replay would skip what the host does for a call: numbering it, comparing it and keeping its deadline.
  template <class... Parts>
  void refuse_capture(const Stream& stream, const Parts&... what) const {
    if (!is_capturing(stream)) return;
    throw UsageError(cat(who(job_.world()), ": ", what..., " cannot be part of a CUDA graph, and its stream is ",
                         "being captured. Capture only your own kernels, and call accel after cudaStreamEndCapture."));
  }

  /// Makes `later` wait for what `earlier` has been given so far.
  void order(Stream& earlier, Stream& later) {
    if (&earlier == &later) return;
    if constexpr (Device::host_memory) {
      if (earlier.is_inline()) return;
    }
    earlier.record(fence_);
    later.wait(fence_);
  }

  /// Copies between host memory and device memory, after the compute stream's work, and waits.
  void transfer(void* to, const void* from, std::size_t bytes, bool to_host) {
    refuse_capture(compute_, "a wait for a copy");
    if constexpr (Device::host_memory) {
      if (alone_) return (void)std::memmove(to, from, bytes);
      compute_.copy(to, from, bytes);
      synchronize(compute_);
    } else {
      for (std::size_t at = 0; at < bytes; at += staging_bytes) {
        const std::size_t piece = std::min(bytes - at, staging_bytes);
        std::byte* const target = static_cast<std::byte*>(to) + at;
        const std::byte* const source = static_cast<const std::byte*>(from) + at;
        if (!to_host) std::memcpy(staged_on_host_.data(), source, piece);
        compute_.copy(to_host ? staged_on_host_.data() : target, to_host ? source : staged_on_host_.data(), piece);
        synchronize(compute_);
        if (to_host) std::memcpy(target, staged_on_host_.data(), piece);
      }
    }
  }

  void wait(const Event& event) {
    if constexpr (Device::host_memory) {
      if (!alone_) event.await();
    } else if (alone_) {
      for (Stopwatch clock; !event.done(); (void)::sched_yield()) {
        if (clock.seconds() > 30) throw DeviceError("the GPU does not finish its work.");
      }
    } else {
      try {
        poll_until(job_, job_.newest_call(), [&] { return check_backends(), event.done(); });
        check_backends();  // An aborted collective completes its events too.
      } catch (const Error& error) {
        give_up(error);
        throw;
      }
    }
  }

  void synchronize(Stream& stream) {
    if constexpr (Device::host_memory) {
      if (stream.is_inline()) return;
    }
    refuse_capture(stream, "a wait for a stream");
    stream.record(fence_);
    wait(fence_);
  }

  void synchronize() {
    synchronize(compute_);
    synchronize(communication_);
  }

  /// For destructors: returns when neither stream will touch memory again. While an exception unwinds, other ranks may
  /// never join what is in flight, so after a moment the job is failed instead of waited for.
  void quiesce() noexcept {
    for (Stream* stream : {&communication_, &compute_}) {
      try {
        if (is_capturing(*stream)) continue;  // It cannot be polled, and freeing memory waits for its earlier work.
        stream->record(fence_);
        if (std::uncaught_exceptions() > exceptions_ && !done_within(0.5)) {
          job_.fail("an exception was thrown while a collective was in flight.");
        }
        wait(fence_);
      } catch (const std::exception& error) {
        give_up(error);
        (void)done_within(5);
      }
    }
  }

 private:
  static constexpr bool has_scratch = requires(Stream& stream) { stream.reserve_scratch(); };

  static bool is_capturing([[maybe_unused]] const Stream& stream) {
    if constexpr (requires { stream.is_capturing(); }) {
      return stream.is_capturing();
    } else {
      return false;
    }
  }

  void time_wait(bool ends, double* total) {
    if (launch_timer_ != nullptr) launch_timer_(compute_, {waited_.data(), ends, total});
  }

  void check_backends() {
    for (B* backend : backends_) backend->check();
  }

  /// Fails the job and aborts the backends, or freeing memory could wait for a collective that never ends.
  void give_up(const std::exception& error) noexcept {
    job_.fail(error);
    for (B* backend : backends_) backend->abort();
  }

  /// Work that has failed is done too.
  bool done_within(double seconds) noexcept {
    try {
      for (const double end = now() + seconds; !fence_.done(); sleep_for(1e-3)) {
        if (now() > end) return false;
      }
    } catch (...) {  // NOLINT(bugprone-empty-catch)
    }
    return true;
  }

  Job& job_;
  std::vector<B*> backends_;
  std::vector<ModelMemory*> models_;
  std::vector<std::shared_ptr<CheckpointsUse>> checkpoints_;
  std::vector<int> stragglers_;
  std::atomic<int> weighted_passes_ = 0;
  Sweeps<B> sweeps_;
  CallGuard::Threads calling_threads_;
  Event fence_;
  PinnedBuffer<int, Device> failed_;
  Buffer<WaitTime, Device> waited_;
  PinnedBuffer<std::byte, Device> staged_on_host_;
  Buffer<std::byte, Device> staged_on_device_;
  Stream compute_;
  Stream communication_;
  void (*launch_timer_)(Stream&, TimeWait) = nullptr;
  bool alone_ = false;
  int exceptions_ = std::uncaught_exceptions();
};

}  // namespace accel::detail
