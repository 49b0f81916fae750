/// @file
/// Gloo's TCP connections among some ranks. Gloo's waits know nothing of the job, so a thread keeps the deadline of
/// each in their place, and breaks the connections once the job has failed.
#pragma once

#include <accel/detail/comm/gloo/context.hpp>
#include <accel/detail/control/group_context.hpp>

#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

namespace accel::detail {

class GlooSession {
 public:
  /// Gloo closes with a reset, which would discard what a slower peer has yet to receive. So at the end each side waits
  /// this long for the other to get there too.
  static constexpr std::chrono::seconds linger_time{5};

  /// This rank is number `index` of the `count` that may connect.
  GlooSession(GroupContext& group, int index, int count) : job_(group.job()) {
    require_own_gloo();
    const std::string& address = group.host(group.world().rank).address;
    try {
      context_ = std::make_shared<GlooContext>(index, count, address);
    } catch (const std::exception& error) {
      throw SystemError(cat("Gloo cannot use the address ", address, ": ", error.what()));
    }
    watcher_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
  }

  [[nodiscard]] const std::shared_ptr<GlooContext>& context() const noexcept { return context_; }

  [[nodiscard]] std::string listen_for(int peer) {
    const std::lock_guard lock(mutex_);  // An interrupt goes through all pairs.
    return context_->listen_for(peer);
  }

  [[nodiscard]] int find_socket(int peer, std::string_view remote) {
    const std::lock_guard lock(mutex_);
    return context_->find_socket(peer, remote);
  }

  /// Runs `operation` under the deadline of `call`.
  template <class Operation>
  void run(const Call& call, const Operation& operation) {
    set_deadline(&call);
    try {
      const NoSigpipe no_sigpipe;
      operation();
    } catch (const std::exception& error) {
      set_deadline(nullptr);
      explain(call, error);
    }
    set_deadline(nullptr);
  }

 private:
  void set_deadline(const Call* call) {
    const std::lock_guard lock(mutex_);
    deadline_.reset();
    if (call != nullptr) deadline_.emplace(job_, *call);
  }

  /// A broken connection is mostly the effect of a failure that the control channel is about to name.
  [[noreturn]] void explain(const Call& call, const std::exception& error) {
    Deadline deadline(job_, call);
    for (const double end = now() + 1; now() < end; sleep_for(0.005)) deadline.poll();
    job_.fail(cat("Gloo: ", error.what(), ". Hosts must reach each other on every TCP port."), Failure::Kind::lost);
    job_.failure()->raise();
  }

  void watch(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (!idle_.wait_for(lock, stop, std::chrono::milliseconds(50), [&] { return stop.stop_requested(); })) {
      try {
        deadline_ ? deadline_->poll() : job_.check();
      } catch (const Error&) {
        context_->interrupt();
      }
    }
  }

  Job& job_;
  std::shared_ptr<GlooContext> context_;
  std::mutex mutex_;
  std::condition_variable_any idle_;
  std::optional<Deadline> deadline_;
  std::jthread watcher_;
};

}  // namespace accel::detail
