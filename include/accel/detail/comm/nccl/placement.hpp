/// @file
/// Which GPU a rank takes, and what it learns of the other ranks' choices.
#pragma once

#include <accel/detail/control/group_context.hpp>
#include <accel/device/cuda/cuda.hpp>

#include <unistd.h>
#include <algorithm>
#include <cstdlib>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace accel::detail {

/// A rank takes the GPU numbered like its local rank. A scheduler may instead show each rank only its own, so seeing
/// too few is not yet an error: `survey_ranks` finds out.
inline Cuda choose_gpu(const World& world, std::optional<int> wanted) {
  return Cuda(wanted.value_or(world.local_rank % std::max(1, gpu_inventory(count_gpus_here()).gpus)));
}

struct ThreadPeers {
  std::map<int, std::size_t> threads;  ///< This process's other ranks, each with its local rank.
  bool any_rank_is_thread = false;
};

/// A collective call. Throws on every rank if two have one GPU, which NCCL does not allow.
inline ThreadPeers survey_ranks(GroupContext& group, const Cuda& device) {
  const auto variable = [](const char* name) { return std::string(std::getenv(name) ? std::getenv(name) : ""); };
  const World& world = group.world();
  const cudaUUID_t uuid = device.properties().uuid;
  const std::string gpu(uuid.bytes, sizeof uuid.bytes);
  const std::string process = cat(group.host(world.rank).id, ' ', ::getpid());
  const auto gpus = group.all_gather_text(cat(gpu, variable("NCCL_HOSTID")), "the ranks' GPUs");
  const auto processes = group.all_gather_text(process, "the ranks' processes");

  ThreadPeers peers;
  std::map<std::string_view, int> first_on_gpu;
  std::map<std::string_view, int> first_in_process;
  int local_rank = 0;
  for (int rank = 0; rank < world.size; ++rank) {
    const auto index = static_cast<std::size_t>(rank);
    const int first = first_on_gpu.try_emplace(gpus[index], rank).first->second;
    if (first != rank && variable("NCCL_MULTI_RANK_GPU_ENABLE") != "1") {
      const int visible = count_gpus_here().gpus;
      const bool too_few = group.shares_host(rank) && visible < world.local_size;
      throw DeviceError(
          cat("ranks ", first, " and ", rank, " would share one GPU on ", group.host(rank).name,
              too_few ? cat(", which has ", world.local_size, " ranks and ", counted(visible, "visible GPU")) : "",
              ". Each rank needs its own: start fewer ranks (ACCEL_NPROC), or check CUDA_VISIBLE_DEVICES."));
    }
    if (!first_in_process.try_emplace(processes[index], rank).second) peers.any_rank_is_thread = true;
    if (rank != world.rank && processes[index] == process) peers.threads[rank] = static_cast<std::size_t>(local_rank);
    local_rank += group.shares_host(rank) ? 1 : 0;
  }
  const auto shares_my_gpu = [&](const std::string& other) { return other.starts_with(gpu); };
  if (group.is_world() && world.rank == 0 && std::count_if(gpus.begin(), gpus.end(), shares_my_gpu) > 1) {
    warn("several ranks share one GPU, as NCCL's variables ask. That is for tests: they take turns on it.");
  }
  return peers;
}

}  // namespace accel::detail
