/// @file
/// The untyped half of ProcessGroup: it numbers and checks collectives, orders them on one communication stream,
/// stages host values through device memory, and does all the waiting. It allocates nothing after construction.
#pragma once

#include <accel/comm/backend.hpp>
#include <accel/detail/base/clock.hpp>
#include <accel/detail/control/job.hpp>
#include <accel/device/buffer.hpp>

#include <sched.h>
#include <algorithm>
#include <cstddef>
#include <cstring>
#include <exception>
#include <memory>
#include <utility>

namespace accel::detail {

template <Backend B>
class CollectiveExecutor {
 public:
  using Device = typename B::Device;
  using Stream = typename Device::Stream;
  using Event = typename Device::Event;

  template <class... BackendArguments>
  CollectiveExecutor(std::shared_ptr<Job> job, const GroupOptions& options, BackendArguments&&... arguments)
      : job_(std::move(job)),
        backend_(*job_, options, std::forward<BackendArguments>(arguments)...),
        fence_(device().make_event()),
        staged_on_host_(device(), staging_bytes),
        staged_on_device_(device(), 2 * staging_bytes),
        compute_(device().make_stream(StreamUse::compute)),
        communication_(device().make_stream(StreamUse::communication)) {
    if constexpr (has_scratch) {
      compute_.reserve_scratch();
      communication_.reserve_scratch();
    }
  }

  CollectiveExecutor(const CollectiveExecutor&) = delete;
  CollectiveExecutor& operator=(const CollectiveExecutor&) = delete;

  ~CollectiveExecutor() {
    quiesce();
    if (std::uncaught_exceptions() > exceptions_ || job_->failure() != nullptr) backend_.abort();
    // `launch` shares the control channel, and knows better how the rank ended.
    if (job_.use_count() > 1) return;
    std::uncaught_exceptions() > exceptions_ ? job_->fail("an exception left its ProcessGroup's scope.")
                                             : job_->leave();
  }

  [[nodiscard]] Job& job() const noexcept { return *job_; }
  [[nodiscard]] B& backend() noexcept { return backend_; }
  [[nodiscard]] const Device& device() const noexcept { return backend_.device(); }
  [[nodiscard]] Stream& compute() noexcept { return compute_; }
  [[nodiscard]] Stream& communication() noexcept { return communication_; }

  void set_compute(Stream stream) {
    synchronize();
    if constexpr (has_scratch) stream.take_scratch(compute_);
    compute_ = std::move(stream);
  }

  /// A replay would skip what the host does for a call: numbering it, comparing it and keeping its deadline.
  template <class... Parts>
  void refuse_capture(const Stream& stream, const Parts&... what) const {
    if (!is_capturing(stream)) return;
    throw UsageError(cat(who(job_->world()), ": ", what..., " cannot be part of a CUDA graph, and its stream is ",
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

  /// Runs `collective` as if on `stream`.
  void enqueue(Collective collective, Stream& stream) {
    refuse_capture(stream, name_of(collective.call.operation), " at ", collective.call.where);
    job_->begin(collective.call);
    if constexpr (!B::checks_calls) job_->submit(collective.call);
    order(stream, communication_);
    backend_.run(collective, communication_);
    order(communication_, stream);
  }

  /// Runs `collective` after the work on both of the group's streams, and waits for it.
  void complete(Collective collective, bool on_host) {
    Call& call = collective.call;
    refuse_capture(compute_, name_of(call.operation), " at ", call.where);
    call.staged = on_host && !Device::host_memory && call.operation != Operation::barrier;
    if (Device::host_memory || call.operation == Operation::barrier) synchronize();
    job_->begin(call);
    if constexpr (!B::checks_calls) job_->confirm(call);
    if (call.staged) synchronize(compute_);  // It may be copying into that very host memory.
    if constexpr (Device::host_memory) {
      Stream direct = Device::inline_stream();
      backend_.run(collective, direct);
    } else if (call.staged) {
      run_staged(collective);
    } else if (call.count != 0) {
      order(compute_, communication_);
      backend_.run(collective, communication_);
      synchronize(communication_);
    }
  }

  /// Copies between host memory and device memory, after the compute stream's work, and waits.
  void transfer(void* to, const void* from, std::size_t bytes, bool to_host) {
    refuse_capture(compute_, "a wait for a copy");
    if constexpr (Device::host_memory) {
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
      event.await();
    } else {
      try {
        if (!event.done()) poll(event);
        backend_.check();  // An aborted collective completes its events too.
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
          job_->fail("an exception was thrown while a collective was in flight.");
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
  static constexpr std::size_t staging_bytes = Device::host_memory ? 0 : std::size_t{1} << 20U;

  static bool is_capturing([[maybe_unused]] const Stream& stream) {
    if constexpr (requires { stream.is_capturing(); }) {
      return stream.is_capturing();
    } else {
      return false;
    }
  }

  /// The others hear at once: their collectives now wait for ever, and freeing memory here can wait for those.
  void give_up(const std::exception& error) noexcept {
    const auto* own = dynamic_cast<const Error*>(&error);
    job_->fail(own != nullptr ? own->message() : error.what());
    backend_.abort();
  }

  void poll(const Event& event) {
    Job::Wait deadline(*job_, job_->newest_call());
    for (const double start = now(); !event.done();) {
      backend_.check();
      deadline.poll();
      now() - start < 2e-3 ? (void)::sched_yield() : sleep_for(50e-6);
    }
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

  void run_staged(const Collective& whole) {
    const Call& call = whole.call;
    const auto ranks = static_cast<std::size_t>(job_->world().size);
    const std::size_t parts_in = call.operation == Operation::reduce_scatter ? ranks : 1;
    const std::size_t parts_out = call.operation == Operation::all_gather ? ranks : 1;
    const std::size_t bytes = call.count * size_of(call.type);
    const std::size_t most = staging_bytes / std::max(parts_in, parts_out) / 16 * 16;
    std::byte* const host = staged_on_host_.data();
    std::byte* const in = staged_on_device_.data();
    std::byte* const out = whole.receive == nullptr ? nullptr : in + staging_bytes;
    for (std::size_t at = 0; at < bytes; at += most) {
      const std::size_t piece = std::min(bytes - at, most);
      for (std::size_t part = 0; part < parts_in; ++part) {
        std::memcpy(host + part * piece, static_cast<const std::byte*>(whole.send) + part * bytes + at, piece);
      }
      Collective staged{call, in, out};
      staged.call.count = piece / size_of(call.type);
      communication_.copy(in, host, parts_in * piece);
      backend_.run(staged, communication_);
      if (out != nullptr) communication_.copy(host, out, parts_out * piece);
      synchronize(communication_);
      for (std::size_t part = 0; part < parts_out && out != nullptr; ++part) {
        std::memcpy(static_cast<std::byte*>(whole.receive) + part * bytes + at, host + part * piece, piece);
      }
    }
  }

  std::shared_ptr<Job> job_;
  B backend_;
  Event fence_;
  PinnedBuffer<std::byte, Device> staged_on_host_;
  Buffer<std::byte, Device> staged_on_device_;
  Stream compute_;
  Stream communication_;
  int exceptions_ = std::uncaught_exceptions();
};

/// The last member of a class whose other members the streams use: it holds their destruction until that is safe.
template <Backend B>
class StreamGuard {
 public:
  explicit StreamGuard(CollectiveExecutor<B>& executor) noexcept : executor_(executor) {}
  StreamGuard(const StreamGuard&) = delete;
  StreamGuard& operator=(const StreamGuard&) = delete;
  ~StreamGuard() { executor_.quiesce(); }

 private:
  CollectiveExecutor<B>& executor_;
};

}  // namespace accel::detail
