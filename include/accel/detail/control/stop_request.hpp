/// @file
/// Whether a signal has asked the job to stop. The request outlives whatever listened for it, so a program's next phase
/// finds it too. Ranks that are threads of one process share one, as they share the handlers.
///
/// The handlers stay when the last listener goes, as another phase may follow. A signal that comes then is held for the
/// next listener. If none comes soon, or the job ends, the signal has its usual effect after all.
#pragma once

#include <accel/detail/base/clock.hpp>
#include <accel/detail/control/stop_signals.hpp>

#include <memory>
#include <mutex>
#include <optional>
#include <utility>

namespace accel::detail {

class StopRequest {
 public:
  StopRequest() = default;
  StopRequest(const StopRequest&) = delete;
  StopRequest& operator=(const StopRequest&) = delete;
  ~StopRequest() { release_held_signal(); }

  [[nodiscard]] bool arrived() noexcept {
    const std::lock_guard lock(mutex_);
    arrived_ = signals_.poll() || arrived_;
    return arrived_;
  }

  void add_listener() {
    const std::lock_guard lock(mutex_);
    ++listeners_;
    holding_ = false;
    held_for_.reset();
    signals_.install();
  }

  void remove_listener() {
    const std::lock_guard lock(mutex_);
    if (--listeners_ > 0) return;
    arrived_ = signals_.poll() || arrived_;
    holding_ = !arrived_;
    if (holding_) return;
    (void)signals_.restore();  // The request is kept, and a further signal is not held.
    outlive_broken_pipes();
  }

  /// Keeps the time for a held signal. Call it several times a second.
  void tick(bool announces) {
    const std::lock_guard lock(mutex_);
    if (!holding_ || !signals_.arrived()) return;
    if (!held_for_) {
      held_for_.emplace();
      if (announces) notice("a signal will take effect in ", hold_seconds, " s, unless a new Checkpoints saves first.");
    }
    if (held_for_->seconds() > hold_seconds) release_held_signal();
  }

 private:
  static constexpr int hold_seconds = 10;

  void release_held_signal() noexcept {
    if (!std::exchange(holding_, false)) return;
    if (const int signal = signals_.restore()) ::kill(::getpid(), signal);
  }

  std::mutex mutex_;
  StopSignals signals_;
  int listeners_ = 0;
  bool arrived_ = false;
  bool holding_ = false;  // The handlers are in place, and there is no listener.
  std::optional<Stopwatch> held_for_;
};

/// Signals ask for a stop while any listener lives.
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
