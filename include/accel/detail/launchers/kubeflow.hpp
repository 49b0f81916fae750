/// @file
/// Kubeflow's PyTorchJob and TrainJob, which start one process a pod. RANK there numbers pods, not ranks.
#pragma once

#include <accel/detail/launchers/launch_info.hpp>

#include <optional>

namespace accel::detail {

inline std::optional<LaunchInfo> from_kubeflow(const LaunchInputs& inputs) {
  const Environment& env = inputs.env;
  if (!env.has("PET_NODE_RANK")) return std::nullopt;
  const auto [pod, pods] = index_and_count(env, "PET_NODE_RANK", "PET_NNODES");
  LaunchInfo info{.launcher = "kubeflow", .host = pod, .hosts = pods.value};
  // The other values are "auto", "gpu" and "cpu".
  const std::string each = env.text("PET_NPROC_PER_NODE").value_or("auto");
  if (parse_number<int>(each)) info.ranks_here = setting(env, "PET_NPROC_PER_NODE");
  info.cpu_only = each == "cpu";
  if (const auto main = env.text("PET_MASTER_ADDR")) {
    info.rendezvous.address = {host_name(*main, "PET_MASTER_ADDR"),
                               env.integer("PET_MASTER_PORT", 1, highest_port).value_or(0)};
    info.job_id = *main;
  }
  return info;
}

}  // namespace accel::detail
