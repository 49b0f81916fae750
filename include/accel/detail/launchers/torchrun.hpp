/// @file
/// torchrun, which is also what torch.distributed.launch and the multi-GPU path of accelerate run. Its agent usually
/// listens on MASTER_PORT itself, so rank 0 listens elsewhere and posts that address in the agent's store.
#pragma once

#include <accel/detail/launchers/launch_info.hpp>
#include <accel/detail/launchers/variables.hpp>

#include <optional>

namespace accel::detail {

inline std::optional<LaunchInfo> from_torchrun(const LaunchInputs& inputs) {
  const Environment& env = inputs.env;
  const bool agent_store = flag(env, "TORCHELASTIC_USE_AGENT_STORE");
  if (!agent_store && !env.has("TORCHELASTIC_RUN_ID")) return std::nullopt;
  auto info = from_variables(inputs);
  require(info.has_value(), "torchrun's TORCHELASTIC_ variables are set, but RANK and WORLD_SIZE are not. ",
          "Pass those on too, or unset TORCHELASTIC_RUN_ID and TORCHELASTIC_USE_AGENT_STORE.");
  info->launcher = env.has("ACCELERATE_MIXED_PRECISION") ? "accelerate" : "torchrun";
  // The restart count is no part of the id: the agents of one job can disagree on it.
  info->job_id = cat(env.text("TORCHELASTIC_RUN_ID").value_or(""), ':', env.text("MASTER_PORT").value_or(""));
  if (agent_store) {
    require(env.has("MASTER_ADDR") && env.has("MASTER_PORT"), "TORCHELASTIC_USE_AGENT_STORE is set, but ",
            "MASTER_ADDR and MASTER_PORT, which say where that store is, are not both set.");
    info->rendezvous.via = Rendezvous::Via::torch_store;
    info->rendezvous.old_torch = env.has("NCCL_ASYNC_ERROR_HANDLING");
  }
  return info;
}

}  // namespace accel::detail
