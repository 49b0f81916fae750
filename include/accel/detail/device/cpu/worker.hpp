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
      std::unique_lock lock(progress_->mutex_);
      progress_->changed_.wait(lock, [this] { return pushed_ - progress_->finished_ < slots_.size(); });
      Slot& slot = slots_[pushed_ % slots_.size()];
      new (slot.bytes.data()) Task(std::move(task));
      slot.consume = [](void* bytes, bool run) {
        const std::unique_ptr<Task, void (*)(Task*)> stored(std::launder(static_cast<Task*>(bytes)), std::destroy_at);
        if (run) (*stored)();
      };
      ++pushed_;  // Only now, because moving the task may throw.
      lock.unlock();
      progress_->changed_.notify_all();
    }
  }

  [[nodiscard]] std::uint64_t pushed() const noexcept { return pushed_; }
  [[nodiscard]] const std::shared_ptr<Progress>& progress() const noexcept { return progress_; }

 private:
  struct alignas(16) Slot {
    std::array<std::byte, 248> bytes;
    void (*consume)(void* bytes, bool run);
  };

  void serve() noexcept {
    Progress& progress = *progress_;
    std::unique_lock lock(progress.mutex_);
    for (;;) {
      progress.changed_.wait(lock, [&] { return closing_ || progress.finished_ < pushed_; });
      if (progress.finished_ == pushed_) return;
      Slot& slot = slots_[progress.finished_ % slots_.size()];
      lock.unlock();
      try {
        slot.consume(slot.bytes.data(), !progress.failed_);
      } catch (...) {
        progress.error_ = std::current_exception();
        progress.failed_ = true;
      }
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
