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

struct CpuOptions {
  bool compute_worker = false;  ///< Run compute streams on a thread, instead of inline.
  /// The same for communication, which then overlaps the backward pass. By default, only in a job of several hosts.
  std::optional<bool> communication_worker = {};
  bool simd = true;  ///< Use AVX2 and F16C where the processor has them.
};

class Cpu {
 public:
  static constexpr std::string_view name = "cpu";
  static constexpr bool host_memory = true;

  class Stream;

  class Event {
   public:
    [[nodiscard]] bool done() const { return !progress_ || progress_->reached(tasks_); }

    /// Sleeps until `done()`.
    void await() const {
      if (progress_) progress_->await(tasks_);
    }

   private:
    friend class Stream;
    std::shared_ptr<detail::Progress> progress_;
    std::uint64_t tasks_ = 0;
  };

  class Stream {
   public:
    Stream(bool worker, detail::Simd simd)
        : worker_(worker ? std::make_unique<detail::Worker>() : nullptr), simd_(simd) {}

    [[nodiscard]] bool is_inline() const noexcept { return !worker_; }

    /// Runs any host function in stream order.
    template <class Task>
    void run(Task&& task) {
      worker_ ? worker_->push(std::forward<Task>(task)) : task();
    }

    void copy(void* to, const void* from, std::size_t bytes) {
      if (bytes != 0) run([=] { std::memmove(to, from, bytes); });
    }

    void zero(void* to, std::size_t bytes) {
      if (bytes != 0) run([=] { std::memset(to, 0, bytes); });
    }

    void record(Event& event) const {
      event.progress_ = worker_ ? worker_->progress() : nullptr;
      event.tasks_ = worker_ ? worker_->pushed() : 0;
    }

    /// An inline stream is the host, so there this does block.
    void wait(const Event& event) {
      if (event.progress_) run([event] { event.await(); });
    }

    template <class Kernel>
    void for_each(std::size_t count, Kernel kernel) {
      run([=] {
        for (std::size_t i = 0; i < count; ++i) kernel(i);
      });
    }

    template <class Kernel>
    void reduce(std::size_t count, Kernel kernel, double* out) {
      run([=] {
        double sum = 0;
        for (std::size_t i = 0; i < count; ++i) sum += kernel(i);
        *out = sum;
      });
    }

    template <class Kernel>
    void for_each_tile(std::size_t tiles, Kernel kernel) {
      for_each(tiles, [kernel, simd = simd_](std::size_t t) { detail::run_tile(simd, kernel(t)); });
    }

    template <class Kernel>
    void reduce_tiles(std::size_t tiles, Kernel kernel, double* sums) {
      for_each(tiles, [kernel, sums, simd = simd_](std::size_t t) { sums[t] = detail::run_tile(simd, kernel(t)); });
    }

   private:
    std::unique_ptr<detail::Worker> worker_;
    detail::Simd simd_;
  };

  Cpu() = default;
  explicit Cpu(const CpuOptions& options) noexcept : options_(options) {}

  [[nodiscard]] detail::Simd simd() const noexcept {
    return options_.simd ? detail::best_simd() : detail::Simd::portable;
  }

  [[nodiscard]] Stream make_stream(StreamUse use = StreamUse::compute) const {
    return {use == StreamUse::compute ? options_.compute_worker : options_.communication_worker.value_or(false),
            simd()};
  }

  /// For blocking calls, which would gain nothing from a worker.
  [[nodiscard]] static Stream inline_stream() { return {false, detail::Simd::portable}; }

  [[nodiscard]] Event make_event() const noexcept { return {}; }

  /// Large blocks ask for huge pages, which spare a pass over the gradients most of its TLB misses.
  [[nodiscard]] void* allocate(std::size_t bytes, Memory /*where*/) const {
    if (bytes < huge_page) return std::memset(::operator new(bytes, line), 0, bytes);
    const std::size_t length = detail::round_up(bytes, huge_page);
    void* memory = ::mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) detail::throw_errno(detail::cat("allocating ", bytes, " bytes of host memory"));
    (void)::madvise(memory, bytes / huge_page * huge_page, MADV_HUGEPAGE);  // A last one would be mostly waste.
    return memory;
  }

  void deallocate(void* memory, std::size_t bytes, Memory /*where*/) const noexcept {
    if (bytes < huge_page) return ::operator delete(memory, line);
    ::munmap(memory, detail::round_up(bytes, huge_page));
  }

 private:
  static constexpr std::size_t huge_page = std::size_t{2} << 20U;
  static constexpr std::align_val_t line{64};

  CpuOptions options_;
};

static_assert(Device<Cpu>);

}  // namespace accel
