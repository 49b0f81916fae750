/// @file
/// Sends each of a group's calls through shared memory, or through Gloo where it leaves the host.
#pragma once

#include <accel/detail/comm/gloo/hierarchy.hpp>
#include <accel/detail/comm/gloo/peer_connections.hpp>
#include <accel/detail/comm/shm/engine.hpp>

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace accel::detail {

class GlooEngine {
 public:
  /// A collective call.
  GlooEngine(GroupContext& group, Simd simd) : group_(group), local_(group, simd) {
    if (group.world().local_size < group.world().size) hosts_.emplace(group, local_, simd);
  }

  GlooEngine(const GlooEngine&) = delete;
  GlooEngine& operator=(const GlooEngine&) = delete;

  ~GlooEngine() {
    if (!hosts_ || group_.job().failure() != nullptr || aborted_) return;
    group_.leave();  // First, so that a rank which still needs this one hears of it at once.
    hosts_->linger();
    if (peers_) peers_->linger();
  }

  void run(const Collective& collective) { hosts_ ? hosts_->run(collective) : local_.run(collective); }

  void exchange(std::span<const PeerTransfer> transfers) {
    if (!hosts_) return local_.exchange(transfers);
    same_host_.clear();
    other_hosts_.clear();
    for (const PeerTransfer& transfer : transfers) {
      if (group_.shares_host(transfer.peer)) {
        same_host_.emplace_back(transfer).peer = static_cast<int>(hosts_->layout().of(transfer.peer).local_rank);
      } else {
        other_hosts_.push_back(transfer);
      }
    }
    if (other_hosts_.empty()) return local_.exchange(same_host_);
    (peers_ ? *peers_ : peers_.emplace(group_)).run(other_hosts_, [this] { local_.exchange(same_host_); });
  }

  std::shared_ptr<void> allocate(std::size_t bytes, std::size_t most) {
    return hosts_ ? nullptr : local_.allocate(bytes, most);
  }

  void abort() noexcept { aborted_ = true; }

 private:
  GroupContext& group_;
  ShmEngine local_;
  std::optional<HierarchicalCollectives> hosts_;
  std::optional<PeerConnections> peers_;
  std::vector<PeerTransfer> same_host_;
  std::vector<PeerTransfer> other_hosts_;
  bool aborted_ = false;
};

}  // namespace accel::detail
