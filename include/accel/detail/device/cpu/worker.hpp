/// @file
/// The thread behind an asynchronous CPU stream: a bounded queue of tasks, run in order. It allocates nothing after
/// construction, unless a task is larger than a slot.
#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <new>
#include <thread>
#include <utility>

namespace accel::detail {

/// How far a worker has come. Events share it, so they may outlive their stream.
class Progress {
 public:
  /// Whether the first `tasks` tasks have run. Throws what a task threw.
  [[nodiscard]] bool reached(std::uint64_t tasks) const {
    const bool done = finished_.load(std::memory_order_acquire) >= tasks;
    if (failed_.load(std::memory_order_acquire)) std::rethrow_exception(error_);
    return done;
  }

  /// Needs no deadline of its own, because a task that waits for other ranks has one.
  void await(std::uint64_t tasks) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return finished_.load() >= tasks; });
    (void)reached(tasks);
  }

 private:
  friend class Worker;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<std::uint64_t> finished_ = 0;
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;
};

class Worker {
 public:
  Worker() : thread_([this] { serve(); }) {}
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  ~Worker() {
    {
      const std::lock_guard lock(progress_->mutex_);
      closing_ = true;
    }
    progress_->changed_.notify_all();
    thread_.join();
  }

  /// Once a task has thrown, later ones are dropped: their input is not there.
  template <class Task>
  void push(Task task) {
    if constexpr (sizeof(Task) > sizeof(Slot::bytes) || alignof(Task) > alignof(Slot)) {
      push([large = std::make_unique<Task>(std::move(task))] { (*large)(); });
    } else {
      const auto move = [](void* from, void* to) { new (to) Task(std::move(*static_cast<Task*>(from))); };
      const auto run = [](void* bytes) { (*std::launder(static_cast<Task*>(bytes)))(); };
      const auto destroy = [](void* bytes) noexcept { std::launder(static_cast<Task*>(bytes))->~Task(); };
      push_erased(&task, move, run, destroy);
    }
  }

  [[nodiscard]] std::uint64_t pushed() const noexcept { return pushed_; }
  [[nodiscard]] const std::shared_ptr<Progress>& progress() const noexcept { return progress_; }

 private:
  struct alignas(16) Slot {
    std::array<std::byte, 240> bytes;
    void (*run)(void* bytes);
    void (*destroy)(void* bytes) noexcept;
  };

  /// Not a template, because there is a task type for every kernel, and each would be slow to compile.
  void push_erased(void* task, void (*move)(void*, void*), void (*run)(void*), void (*destroy)(void*) noexcept) {
    std::unique_lock lock(progress_->mutex_);
    progress_->changed_.wait(lock, [this] { return pushed_ - progress_->finished_ < slots_.size(); });
    Slot& slot = slots_[pushed_ % slots_.size()];
    move(task, slot.bytes.data());
    slot.run = run;
    slot.destroy = destroy;
    ++pushed_;  // Only now, because moving the task may throw.
    lock.unlock();
    progress_->changed_.notify_all();
  }

  void serve() noexcept {
    Progress& progress = *progress_;
    std::unique_lock lock(progress.mutex_);
    for (;;) {
      progress.changed_.wait(lock, [&] { return closing_ || progress.finished_ < pushed_; });
      if (progress.finished_ == pushed_) return;
      Slot& slot = slots_[progress.finished_ % slots_.size()];
      lock.unlock();
      try {
        if (!progress.failed_) slot.run(slot.bytes.data());
      } catch (...) {
        progress.error_ = std::current_exception();
        progress.failed_ = true;
      }
      slot.destroy(slot.bytes.data());
      lock.lock();
      ++progress.finished_;
      progress.changed_.notify_all();
    }
  }

  std::shared_ptr<Progress> progress_ = std::make_shared<Progress>();
  std::array<Slot, 1024> slots_;
  std::atomic<std::uint64_t> pushed_ = 0;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace accel::detail
