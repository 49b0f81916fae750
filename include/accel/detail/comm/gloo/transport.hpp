/// @file
/// Gloo's TCP transport, with waits that can always be ended. Gloo fails the buffers that are queued on a broken
/// connection, but can miss the one that it was writing when the peer died, whose wait would then never end.
#pragma once

#include <gloo/transport/context.h>
#include <gloo/transport/unbound_buffer.h>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <utility>
#include <vector>

namespace accel::detail {

class InterruptibleTransport : public gloo::transport::Context {
 public:
  explicit InterruptibleTransport(const std::shared_ptr<Context>& tcp) : Context(tcp->rank, tcp->size), tcp_(tcp) {}

  std::unique_ptr<gloo::transport::Pair>& getPair(int peer) override { return tcp_->getPair(peer); }
  std::unique_ptr<gloo::transport::Pair>& createPair(int peer) override { return tcp_->createPair(peer); }

  std::unique_ptr<gloo::transport::UnboundBuffer> createUnboundBuffer(void* data, std::size_t bytes) override {
    return std::make_unique<Buffer>(*this, data, bytes);
  }

  /// Makes the waits that are under way throw.
  void interrupt() noexcept {
    try {
      // Closing a pair wakes nobody, but a wait that times out fails all pairs.
      tcp_->createUnboundBuffer(nullptr, 0)->waitRecv(std::chrono::milliseconds(1));
    } catch (const std::exception&) {
      const std::lock_guard lock(mutex_);
      for (Buffer* buffer : buffers_) {
        buffer->abortWaitRecv();
        buffer->abortWaitSend();
      }
    }
  }

 private:
  class Buffer : public gloo::transport::UnboundBuffer {
   public:
    Buffer(InterruptibleTransport& owner, void* data, std::size_t bytes)
        : UnboundBuffer(data, bytes), owner_(owner), tcp_(owner.tcp_->createUnboundBuffer(data, bytes)) {
      const std::lock_guard lock(owner_.mutex_);
      owner_.buffers_.push_back(this);
    }

    ~Buffer() override {
      const std::lock_guard lock(owner_.mutex_);
      std::erase(owner_.buffers_, this);
    }

    bool waitRecv(int* peer, std::chrono::milliseconds limit) override { return done(tcp_->waitRecv(peer, limit)); }
    bool waitSend(int* peer, std::chrono::milliseconds limit) override { return done(tcp_->waitSend(peer, limit)); }
    void abortWaitRecv() override { tcp_->abortWaitRecv(); }
    void abortWaitSend() override { tcp_->abortWaitSend(); }

    void send(int peer, std::uint64_t slot, std::size_t at, std::size_t bytes) override {
      tcp_->send(peer, slot, at, bytes);
    }
    void recv(int peer, std::uint64_t slot, std::size_t at, std::size_t bytes) override {
      tcp_->recv(peer, slot, at, bytes);
    }
    void recv(std::vector<int> peers, std::uint64_t slot, std::size_t at, std::size_t bytes) override {
      tcp_->recv(std::move(peers), slot, at, bytes);
    }

   private:
    /// Gloo's collectives would take an aborted wait for a finished one.
    static bool done(bool finished) { return finished ? true : throw std::runtime_error("a wait was interrupted"); }

    InterruptibleTransport& owner_;
    std::unique_ptr<UnboundBuffer> tcp_;
  };

  std::shared_ptr<Context> tcp_;
  std::mutex mutex_;
  std::vector<Buffer*> buffers_;
};

}  // namespace accel::detail
