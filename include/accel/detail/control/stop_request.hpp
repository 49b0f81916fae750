/// @file
/// Whether a signal has asked the job to stop. The request outlives whatever listened for it, so a program's next phase
/// finds it too. Ranks that are threads of one process share one, as they share the handlers.
#pragma once

#include <accel/detail/control/stop_signals.hpp>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

namespace accel::detail {

class StopRequest {
 public:
  [[nodiscard]] bool arrived() const noexcept { return arrived_ || StopSignals::arrived(); }

  void add_listener() {
    const std::lock_guard lock(mutex_);
    if (listeners_++ == 0) signals_.emplace();
  }

  void remove_listener() {
    const std::lock_guard lock(mutex_);
    if (--listeners_ == 0 && signals_->restore()) arrived_ = true;
  }

 private:
  std::mutex mutex_;
  std::optional<StopSignals> signals_;
  int listeners_ = 0;
  std::atomic<bool> arrived_ = false;
};

/// Signals ask for a stop while any listener lives, and have their usual effect otherwise.
class StopListener {
 public:
  explicit StopListener(std::shared_ptr<StopRequest> request) : request_(std::move(request)) {
    request_->add_listener();
  }
  StopListener(const StopListener&) = delete;
  StopListener& operator=(const StopListener&) = delete;
  ~StopListener() { request_->remove_listener(); }

  [[nodiscard]] bool arrived() const noexcept { return request_->arrived(); }

 private:
  std::shared_ptr<StopRequest> request_;
};

}  // namespace accel::detail
