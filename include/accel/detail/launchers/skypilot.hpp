/// @file
/// SkyPilot, which runs a task's command once on each node, and lists their addresses in order, one on a line.
#pragma once

#include <accel/detail/launchers/launch_info.hpp>

#include <optional>

namespace accel::detail {

inline std::optional<LaunchInfo> from_skypilot(const LaunchInputs& inputs) {
  const Environment& env = inputs.env;
  if (!env.has("SKYPILOT_NODE_RANK") || env.has("NNODES")) return std::nullopt;
  const auto [node, nodes] = index_and_count(env, "SKYPILOT_NODE_RANK", "SKYPILOT_NUM_NODES");
  if (nodes.value == 1) return std::nullopt;
  LaunchInfo info{.launcher = "skypilot", .host = node, .hosts = nodes.value};
  if (const auto addresses = env.text("SKYPILOT_NODE_IPS")) {
    const auto first = addresses->substr(0, addresses->find_first_of(" \n"));
    info.rendezvous.address.host = host_name(first, "SKYPILOT_NODE_IPS");
  }
  return info;
}

}  // namespace accel::detail
