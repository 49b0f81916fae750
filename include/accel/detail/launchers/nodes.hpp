/// @file
/// NNODES and NODE_RANK, which say "this is host i of n: start its ranks" under any scheduler.
#pragma once

#include <accel/detail/launchers/launch_info.hpp>

#include <optional>

namespace accel::detail {

inline std::optional<LaunchInfo> from_node_variables(const LaunchInputs& inputs) {
  const Environment& env = inputs.env;
  if (setting(env, "NNODES").value_or(Setting{1, ""}).value == 1) return std::nullopt;
  const auto [node, nodes] = index_and_count(env, "NODE_RANK", "NNODES");
  return LaunchInfo{.launcher = "nnodes", .host = node, .hosts = nodes.value};
}

/// Where something else has numbered the hosts, such as SageMaker or a config file, these variables must agree with it.
inline void check_node_variables(const Environment& env, const LaunchInfo& info) {
  if (info.assignment || !info.excluded_because.empty()) return;
  const auto nodes = setting(env, "NNODES");
  if (!nodes) return;
  const auto check = [&](const std::optional<Setting>& given, int actual) {
    require(!given || given->value == actual, given ? given->source : "", " contradicts this start, which is host ",
            info.host, " of ", info.hosts, info.launcher == "none" ? "" : cat(" from ", info.launcher),
            ". Correct or unset NNODES and NODE_RANK.");
  };
  check(nodes, info.hosts);
  check(setting(env, "NODE_RANK", 0), info.host);
}

}  // namespace accel::detail
