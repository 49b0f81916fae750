/// @file
/// AWS Batch multi-node jobs, which start one process a node. Any node may be the main one.
#pragma once

#include <accel/detail/launchers/launch_info.hpp>

#include <optional>
#include <string>

namespace accel::detail {

inline std::optional<LaunchInfo> from_aws_batch(const LaunchInputs& inputs) {
  const Environment& env = inputs.env;
  if (!env.has("AWS_BATCH_JOB_NODE_INDEX")) return std::nullopt;
  const auto [node, nodes] = index_and_count(env, "AWS_BATCH_JOB_NODE_INDEX", "AWS_BATCH_JOB_NUM_NODES");
  const int main = index_and_count(env, "AWS_BATCH_JOB_MAIN_NODE_INDEX", "AWS_BATCH_JOB_NUM_NODES").first;
  const std::string id = env.text("AWS_BATCH_JOB_ID").value_or("");
  LaunchInfo info{.launcher = "aws-batch",
                  .host = (node - main + nodes.value) % nodes.value,
                  .hosts = nodes.value,
                  .job_id = id.substr(0, id.find('#'))};
  constexpr std::string_view variable = "AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS";
  if (const auto address = env.text(variable)) {
    info.rendezvous.address.host = host_name(*address, variable);
  } else if (node == main) {
    info.rendezvous.address.host = this_host;  // The main node is not told its own address.
  }
  return info;
}

}  // namespace accel::detail
