/// @file
/// The CPU as a Device. A stream runs its work inline, or on a worker thread as a GPU would.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/device/cpu/tiles.hpp>
#include <accel/detail/device/cpu/worker.hpp>
#include <accel/device/device.hpp>

#include <sys/mman.h>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>
#include <optional>
#include <string_view>
#include <utility>

namespace accel {

/// How a CPU rank runs its work. By default a stream runs it at once, on the calling thread.
struct CpuOptions {
  bool compute_worker = false;  ///< Run the work of compute streams on a thread of their own, as a GPU would.
  /// Communicate on a thread of its own, so that it overlaps the backward pass. By default this is on only in a job of
  /// several hosts.
  std::optional<bool> communication_worker = {};
  bool simd = true;  ///< Use AVX2 and F16C where the processor has them.
};

/// The CPU as a Device. It has streams and events as a GPU does, so that the same code runs on both.
class Cpu {
 public:
  static constexpr std::string_view name = "cpu";  ///< The name of this kind of device.
  static constexpr bool host_memory = true;        ///< The host can read this device's memory directly.

  class Stream;

  /// A point in a stream's work, which Stream::record sets.
  class Event {
   public:
    /// Whether the work before that point has finished. It never waits, is true if the event was never recorded, and
    /// throws if the work failed.
    [[nodiscard]] bool done() const { return !progress_ || progress_->reached(tasks_); }

    /// Sleeps until `done()`.
    /// @private
    void await() const {
      if (progress_) progress_->await(tasks_);
    }

   private:
    friend class Stream;
    std::shared_ptr<detail::Progress> progress_;
    std::uint64_t tasks_ = 0;
  };

  /// A queue of work that runs in order, at once or on a thread, as CpuOptions says. Memory that a call names must live
  /// until the stream has finished that call.
  class Stream {
   public:
    /// @cond
    Stream(bool worker, detail::Simd simd)
        : worker_(worker ? std::make_unique<detail::Worker>() : nullptr), simd_(simd) {}

    [[nodiscard]] bool is_inline() const noexcept { return !worker_; }
    /// @endcond

    /// Queues a function that takes no arguments. Only the CPU's stream has this.
    template <class Task>
    void run(Task&& task) {
      worker_ ? worker_->push(std::forward<Task>(task)) : task();
    }

    /// Queues a copy between device or pinned memory.
    void copy(void* to, const void* from, std::size_t bytes) {
      if (bytes != 0) run([=] { std::memmove(to, from, bytes); });
    }

    /// Queues setting memory to zero.
    void zero(void* to, std::size_t bytes) {
      if (bytes != 0) run([=] { std::memset(to, 0, bytes); });
    }

    /// Sets `event` to the end of the work that has been queued so far.
    void record(Event& event) const {
      event.progress_ = worker_ ? worker_->progress() : nullptr;
      event.tasks_ = worker_ ? worker_->pushed() : 0;
    }

    /// Holds back this stream's later work until `event` is done. If the stream has no thread, the caller waits.
    void wait(const Event& event) {
      if (event.progress_) run([event] { event.await(); });
    }

    /// Queues `kernel(i)` for each `i` below `count`. Do not rely on their order.
    template <class Kernel>
    void for_each(std::size_t count, Kernel kernel) {
      run([=] {
        for (std::size_t i = 0; i < count; ++i) kernel(i);
      });
    }

    /// Queues storing the sum of `kernel(i)`, for each `i` below `count`, in `*out`, which is in device memory. The
    /// order of the additions depends only on `count`.
    template <class Kernel>
    void reduce(std::size_t count, Kernel kernel, double* out) {
      run([=] {
        double sum = 0;
        for (std::size_t i = 0; i < count; ++i) sum += kernel(i);
        *out = sum;
      });
    }

    /// @private
    template <class Kernel>
    void for_each_tile(std::size_t tiles, Kernel kernel) {
      for_each(tiles, [kernel, simd = simd_](std::size_t t) { detail::run_tile(simd, kernel(t)); });
    }

    /// @private
    template <class Kernel>
    void reduce_tiles(std::size_t tiles, Kernel kernel, double* sums) {
      for_each(tiles, [kernel, sums, simd = simd_](std::size_t t) { sums[t] = detail::run_tile(simd, kernel(t)); });
    }

   private:
    std::unique_ptr<detail::Worker> worker_;
    detail::Simd simd_;
  };

  /// The CPU with the default options.
  Cpu() = default;

  /// The CPU with these options.
  explicit Cpu(const CpuOptions& options) noexcept : options_(options) {}

  /// @private
  [[nodiscard]] detail::Simd simd() const noexcept {
    return options_.simd ? detail::best_simd() : detail::Simd::portable;
  }

  /// Makes a new stream.
  [[nodiscard]] Stream make_stream(StreamUse use = StreamUse::compute) const {
    return {use == StreamUse::compute ? options_.compute_worker : options_.communication_worker.value_or(false),
            simd()};
  }

  /// For blocking calls, which would gain nothing from a worker.
  /// @private
  [[nodiscard]] static Stream inline_stream() { return {false, detail::Simd::portable}; }

  /// Makes an event that has not been recorded.
  [[nodiscard]] Event make_event() const noexcept { return {}; }

  /// Allocates zeroed memory, aligned to 64 bytes or more. Large blocks ask for huge pages, which makes passes over
  /// them faster. A Buffer does this for you, and frees it too.
  [[nodiscard]] void* allocate(std::size_t bytes, Memory /*where*/) const {
    if (bytes < detail::huge_page_bytes) return std::memset(::operator new(bytes, line), 0, bytes);
    const std::size_t length = detail::round_up(bytes, detail::huge_page_bytes);
    void* memory = ::mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) detail::throw_errno(detail::cat("allocating ", bytes, " bytes of host memory"));
    // Only whole pages: a last one would be mostly waste.
    (void)::madvise(memory, bytes - bytes % detail::huge_page_bytes, MADV_HUGEPAGE);
    return memory;
  }

  /// Frees memory from `allocate`. Pass the same size and kind of memory.
  void deallocate(void* memory, std::size_t bytes, Memory /*where*/) const noexcept {
    if (bytes < detail::huge_page_bytes) return ::operator delete(memory, line);
    ::munmap(memory, detail::round_up(bytes, detail::huge_page_bytes));
  }

 private:
  static constexpr std::align_val_t line{64};

  CpuOptions options_;
};

static_assert(Device<Cpu>);

}  // namespace accel
