/// @file
/// Messages between two ranks on different hosts, over a connection of their own that is made on first use.
/// A message's tag is its Gloo slot, so a send and a receive that disagree never meet. If they met, Gloo would abort.
#pragma once

#include <accel/detail/comm/collective.hpp>
#include <accel/detail/comm/gloo/session.hpp>

#include <array>
#include <cstddef>
#include <exception>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

namespace accel::detail {

class PeerConnections {
 public:
  explicit PeerConnections(GroupContext& group)
      : group_(group), session_(group, group.world().rank, group.world().size) {}

  /// Gloo's thread moves the messages while `meanwhile` runs.
  template <class Work>
  void run(std::span<const PeerTransfer> transfers, const Work& meanwhile) {
    connect(transfers);
    std::vector<std::unique_ptr<gloo::transport::UnboundBuffer>> buffers;
    for (const PeerTransfer& transfer : transfers) {
      session_.run(transfer.call, [&] {
        auto& buffer = *buffers.emplace_back(session_.context()->createUnboundBuffer(transfer.data, transfer.bytes));
        transfer.receives ? buffer.recv(transfer.peer, transfer.tag) : buffer.send(transfer.peer, transfer.tag);
      });
    }
    meanwhile();
    for (std::size_t i = 0; i < transfers.size(); ++i) {
      session_.run(transfers[i].call,
                   [&] { (void)(transfers[i].receives ? buffers[i]->waitRecv() : buffers[i]->waitSend()); });
    }
  }

  void linger() noexcept {
    const NoSigpipe no_sigpipe;
    for (const int peer : connected_) {
      try {
        std::array<char, 2> marks{};
        const auto buffer = session_.context()->createUnboundBuffer(marks.data(), marks.size());
        buffer->recv(peer, 0, 0, 1);
        buffer->send(peer, 0, 1, 1);
        buffer->waitRecv(GlooSession::linger_time);
        buffer->waitSend(GlooSession::linger_time);
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it has gone, or has had time enough.
      }
    }
  }

 private:
  /// Connecting blocks both sides. All ranks go from their lowest new peer up, so none waits in a circle.
  void connect(std::span<const PeerTransfer> transfers) {
    std::map<int, const Call*> missing;
    for (const PeerTransfer& transfer : transfers) {
      if (!connected_.contains(transfer.peer)) missing.try_emplace(transfer.peer, &transfer.call);
    }
    for (const auto& [peer, call] : missing) group_.publish_to(peer, session_.listen_for(peer));
    for (const auto& entry : missing) {
      const std::string address = group_.fetch_from(entry.first, *entry.second);
      session_.run(*entry.second, [&] { session_.context()->connect(entry.first, address); });
      connected_.insert(entry.first);
    }
  }

  GroupContext& group_;
  GlooSession session_;
  std::set<int> connected_;
};

}  // namespace accel::detail
