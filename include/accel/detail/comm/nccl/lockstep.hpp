/// @file
/// Keeps ranks that are threads of one process from deadlocking in CUDA. There an allocation, or a kernel's first
/// launch, can wait for the NCCL kernels of other GPUs and hold up the other threads' calls meanwhile. So the threads
/// meet before and after they launch a collective: outside that window, no NCCL kernel is short of a peer from this
/// process. Costs two meetings a collective, and nothing with one process for each GPU.
#pragma once

#include <accel/detail/comm/nccl/communicator.hpp>
#include <accel/detail/comm/nccl/placement.hpp>
#include <accel/detail/comm/shm/region.hpp>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

namespace accel::detail {

class Lockstep {
 public:
  /// A collective call of the whole job.
  Lockstep(Job& job, const ThreadPeers& peers) : job_(job), threads_(peers.threads) {
    if (peers.any_rank_is_thread) region_.emplace(job, line * static_cast<std::size_t>(job.world().local_size));
  }

  void meet(const Call& call) {
    if (threads_.empty()) return;
    const std::uint64_t meeting = ++meetings_of(job_.world().local_rank);
    poll_until(job_, call, [&] {
      return std::all_of(threads_.begin(), threads_.end(), [&](int other) { return meetings_of(other) >= meeting; });
    });
  }

  /// Before a communicator goes back to the program, whose next collective must not find a thread still in cudaFree.
  void part() noexcept {
    try {
      meet({});
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the job has failed, and nothing is left to protect.
    }
  }

 private:
  static constexpr std::size_t line = 64;

  [[nodiscard]] std::atomic_ref<std::uint64_t> meetings_of(int local_rank) const noexcept {
    return std::atomic_ref(
        *reinterpret_cast<std::uint64_t*>(region_->data() + line * static_cast<std::size_t>(local_rank)));
  }

  Job& job_;
  std::vector<int> threads_;
  std::optional<SharedRegion> region_;
};

}  // namespace accel::detail
