/// @file
/// Keeps ranks that are threads of one process from deadlocking in CUDA. There an allocation, or a kernel's first
/// launch, can wait for the NCCL kernels of other GPUs and hold up the other threads' calls meanwhile. So the threads
/// of a call meet before and after they launch it: outside that window, no NCCL kernel waits for a thread of this
/// process. Costs two meetings a call, and nothing with one process for each GPU.
#pragma once

#include <accel/detail/comm/collective.hpp>
#include <accel/detail/comm/nccl/placement.hpp>
#include <accel/detail/comm/shm/region.hpp>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

namespace accel::detail {

class Lockstep {
 public:
  /// A collective call.
  Lockstep(GroupContext& group, const ThreadPeers& peers)
      : job_(group.job()),
        threads_(peers.threads),
        me_(static_cast<std::size_t>(group.world().local_rank)),
        ranks_(static_cast<std::size_t>(group.world().local_size)) {
    if (peers.any_rank_is_thread) region_.emplace(group, (left + 1) * ranks_ * ranks_ * sizeof(std::uint64_t));
  }

  /// For a collective: call it before and after the launch.
  void barrier(const Call& call) {
    if (threads_.empty()) return;
    const std::uint64_t number = ++counter(barriers, me_, me_);
    const auto has_come = [&](const auto& thread) { return counter(barriers, thread.second, thread.second) >= number; };
    poll_until(job_, call, [&] { return std::all_of(threads_.begin(), threads_.end(), has_come); });
  }

  /// For a batch of messages. Waits for this batch's peers, and for their peers in turn. Of each peer it
  /// needs only the first message, because a peer may make its side of the batch in several calls.
  template <class Launch>
  void launch_batch(std::span<const PeerTransfer> transfers, const Launch& launch) {
    if (threads_.empty()) return launch();
    for_each_thread(transfers,
                    [&](std::size_t other) { counter(needed, me_, other) = counter(arrived, me_, other) + 1; });
    advance(arrived, transfers);
    await(arrived, transfers);
    launch();
    advance(launched, transfers);
    await(launched, transfers);
    advance(left, transfers);
  }

  /// Before a communicator goes back to the program, whose next collective must not find a thread still in cudaFree.
  void final_barrier() noexcept {
    try {
      barrier({});
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the job has failed, and nothing is left to protect.
    }
  }

 private:
  /// The last three count how many of its messages with another thread a thread has brought to that stage. `needed` is
  /// the number of the first of them in its newest batch.
  enum Counter : std::size_t { barriers, needed, arrived, launched, left };

  [[nodiscard]] std::atomic_ref<std::uint64_t> counter(std::size_t which, std::size_t of,
                                                       std::size_t with) const noexcept {
    return std::atomic_ref(reinterpret_cast<std::uint64_t*>(region_->data())[(which * ranks_ + of) * ranks_ + with]);
  }

  template <class Visitor>
  void for_each_thread(std::span<const PeerTransfer> transfers, const Visitor& visit) const {
    for (const PeerTransfer& transfer : transfers) {
      if (const auto thread = threads_.find(transfer.peer); thread != threads_.end()) visit(thread->second);
    }
  }

  void advance(Counter stage, std::span<const PeerTransfer> transfers) const {
    for_each_thread(transfers, [&](std::size_t other) { ++counter(stage, me_, other); });
  }

  void await(Counter stage, std::span<const PeerTransfer> transfers) {
    poll_until(job_, transfers[0].call, [&] {
      visited_.assign(ranks_, false);
      return all_have_reached(stage, me_);
    });
  }

  /// A peer that is beyond `stage` has seen its own peers reach it, and may be in a later batch by now.
  bool all_have_reached(Counter stage, std::size_t thread) {
    visited_[thread] = true;
    for (std::size_t peer = 0; peer < ranks_; ++peer) {
      const std::uint64_t message = counter(needed, thread, peer);
      if (counter(stage + 1, peer, thread) >= message) continue;
      if (counter(stage, peer, thread) < message || (!visited_[peer] && !all_have_reached(stage, peer))) return false;
    }
    return true;
  }

  Job& job_;
  std::map<int, std::size_t> threads_;
  std::size_t me_;
  std::size_t ranks_;
  std::optional<SharedRegion> region_;
  std::vector<bool> visited_;
};

}  // namespace accel::detail
