/// @file
/// Gloo's TCP connections between hosts, held by the first rank of each. Gloo's waits know nothing of the job, so a
/// thread watches each one in their place, and breaks the connections once the job has failed.
#pragma once

#include <accel/detail/comm/gloo/transport.hpp>
#include <accel/detail/comm/shm/combine.hpp>
#include <accel/detail/control/call.hpp>
#include <accel/detail/control/job.hpp>

#include <gloo/allgather.h>
#include <gloo/allreduce.h>
#include <gloo/broadcast.h>
#include <gloo/common/error.h>
#include <gloo/context.h>
#include <gloo/transport/tcp/device.h>
#include <array>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace accel::detail {

/// Gloo writes to its sockets with writev, so a dead peer would kill this rank too, with SIGPIPE, before it could say
/// who died. This holds the signal back on the calling thread, and for good on threads started meanwhile.
class NoSigpipe {
 public:
  NoSigpipe() noexcept {
    sigemptyset(&pipe_);
    sigaddset(&pipe_, SIGPIPE);
    ::pthread_sigmask(SIG_BLOCK, &pipe_, &previous_);
  }

  NoSigpipe(const NoSigpipe&) = delete;
  NoSigpipe& operator=(const NoSigpipe&) = delete;

  ~NoSigpipe() {
    const timespec at_once{};
    ::sigtimedwait(&pipe_, nullptr, &at_once);
    ::pthread_sigmask(SIG_SETMASK, &previous_, nullptr);
  }

 private:
  sigset_t pipe_{};
  sigset_t previous_{};
};

/// A Gloo context whose addresses travel over the control channel, so that it needs no store.
class GlooContext : public gloo::Context {
 public:
  GlooContext(int host, int hosts, const std::string& address) : gloo::Context(host, hosts) {
    setTimeout(std::chrono::hours(24 * 20));  // Deadlines are the control channel's. This still fits an int of ms.
    const NoSigpipe for_gloos_thread;
    device_ = gloo::transport::tcp::CreateDevice(address.c_str());
    const auto tcp = device_->createContext(rank, size);
    tcp->setTimeout(getTimeout());
    transportContext_ = std::make_shared<InterruptibleTransport>(tcp);
  }

  /// Listens for each other host, and returns the addresses in that order.
  std::string listen() {
    Message addresses(MessageType::offer);
    for (int peer = 0; peer < size; ++peer) {
      const auto bytes = peer == rank ? std::vector<char>() : transportContext_->createPair(peer)->address().bytes();
      addresses.add(std::string_view(bytes.data(), bytes.size()));
    }
    return addresses.bytes();
  }

  void connect(int peer, std::string_view its_addresses) {
    Message addresses = Message::parse(its_addresses);
    for (int skipped = 0; skipped < rank; ++skipped) (void)addresses.text();
    const std::string mine = addresses.text();
    transportContext_->getPair(peer)->connect({mine.begin(), mine.end()});
  }

  void interrupt() noexcept { static_cast<InterruptibleTransport&>(*transportContext_).interrupt(); }
};

class HostConnections {
 public:
  static constexpr const char* purpose = "connections between hosts";

  /// `leaders` are the ranks that hold a mesh, this one among them. The others make one `exchange` meanwhile.
  HostConnections(Job& job, const std::vector<int>& leaders, int host) : job_(job) {
    const std::string& address = job.host(job.world().rank).address;
    try {
      context_ = std::make_shared<GlooContext>(host, static_cast<int>(leaders.size()), address);
    } catch (const std::exception& error) {
      throw SystemError(cat("Gloo cannot use the address ", address, ": ", error.what()));
    }
    const auto addresses = job.exchange(context_->listen(), purpose);
    watcher_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
    run(job.newest_call(), [&] {
      for (std::size_t peer = 0; peer < leaders.size(); ++peer) {
        if (static_cast<int>(peer) == host) continue;
        context_->connect(static_cast<int>(peer), addresses[static_cast<std::size_t>(leaders[peer])]);
      }
    });
  }

  /// In place. Every host ends with the same bits, since one host computes each element.
  void all_reduce(const Call& call, std::byte* data, std::size_t count, ReduceOp op, Simd simd) {
    run(call, [&] {
      gloo::AllreduceOptions options(context_);
      switch (size_of(call.type)) {  // Gloo wants only the size of an element.
        case 1: options.setOutput(reinterpret_cast<std::uint8_t*>(data), count); break;
        case 2: options.setOutput(reinterpret_cast<std::uint16_t*>(data), count); break;
        case 4: options.setOutput(reinterpret_cast<std::uint32_t*>(data), count); break;
        default: options.setOutput(reinterpret_cast<std::uint64_t*>(data), count);
      }
      options.setReduceFunction([simd, op, type = call.type](void* out, const void* a, const void* b, std::size_t n) {
        const std::array sources{static_cast<const std::byte*>(a), static_cast<const std::byte*>(b)};
        combine(simd, type, op, {sources, static_cast<std::byte*>(out), nullptr, n});
      });
      gloo::allreduce(options);
    });
  }

  /// In place: `data` has `bytes` for each host.
  void all_gather(const Call& call, void* data, std::size_t bytes) {
    run(call, [&] {
      gloo::AllgatherOptions options(context_);
      options.setOutput(static_cast<char*>(data), bytes * static_cast<std::size_t>(context_->size));
      gloo::allgather(options);
    });
  }

  void broadcast(const Call& call, void* data, std::size_t bytes, int root_host) {
    run(call, [&] {
      gloo::BroadcastOptions options(context_);
      options.setOutput(static_cast<char*>(data), bytes);
      options.setRoot(root_host);
      gloo::broadcast(options);
    });
  }

  void interrupt() noexcept { context_->interrupt(); }

  /// Gloo closes with a reset, which would discard what a slower host has yet to receive. This waits a few seconds
  /// for the other hosts to get here too.
  void linger() noexcept {
    try {
      const NoSigpipe no_sigpipe;
      std::vector<char> marks(static_cast<std::size_t>(context_->size));
      gloo::AllgatherOptions options(context_);
      options.setOutput(marks.data(), marks.size());
      options.setTag(1);
      options.setTimeout(std::chrono::seconds(5));
      gloo::allgather(options);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): they have gone, or have had time enough.
    }
  }

 private:
  template <class Operation>
  void run(const Call& call, const Operation& operation) {
    set_wait(&call);
    try {
      const NoSigpipe no_sigpipe;
      operation();
    } catch (const std::exception& error) {
      set_wait(nullptr);
      explain(call, error);
    }
    set_wait(nullptr);
  }

  void set_wait(const Call* call) {
    const std::lock_guard lock(mutex_);
    wait_.reset();
    if (call != nullptr) wait_.emplace(job_, *call);
  }

  /// A broken connection is mostly the effect of a failure that the control channel is about to name.
  [[noreturn]] void explain(const Call& call, const std::exception& error) {
    Job::Wait wait(job_, call);
    for (const double end = now() + 1; now() < end; sleep_for(0.005)) wait.poll();
    job_.fail(cat("Gloo: ", error.what(), ". Hosts must reach each other on every TCP port."));
    job_.failure()->raise();
  }

  void watch(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (!idle_.wait_for(lock, stop, std::chrono::milliseconds(50), [&] { return stop.stop_requested(); })) {
      try {
        wait_ ? wait_->poll() : job_.check();
      } catch (const Error&) {
        interrupt();
      }
    }
  }

  Job& job_;
  std::shared_ptr<GlooContext> context_;
  std::mutex mutex_;
  std::condition_variable_any idle_;
  std::optional<Job::Wait> wait_;
  std::jthread watcher_;
};

}  // namespace accel::detail
