/// @file
/// RANK, WORLD_SIZE and their kin, set by hand or by a launcher that follows PyTorch's convention, and the
/// `--local_rank` argument of torch.distributed.launch.
#pragma once

#include <accel/detail/launchers/launch_info.hpp>

#include <optional>
#include <string>
#include <string_view>

namespace accel::detail {

/// The value of `--local_rank` or `--local-rank`. Scripts give it as -1 to mean "none".
inline std::optional<Setting> local_rank_argument(const std::vector<std::string>& arguments) {
  for (std::size_t i = 0; i < arguments.size() && arguments[i] != "--"; ++i) {
    const auto parts = split(arguments[i], '=');
    if (parts[0] != "--local_rank" && parts[0] != "--local-rank") continue;
    const std::string_view text = parts.size() == 1 && i + 1 < arguments.size() ? arguments[i + 1] : parts.back();
    const auto value = parse_number<int>(text);
    if (value && *value >= 0) return Setting{*value, cat(parts[0], '=', *value)};
  }
  return std::nullopt;
}

inline RankAssignment read_torch_assignment(const LaunchInputs& inputs) {
  Environment env = inputs.env;
  if (const auto argument = local_rank_argument(inputs.arguments)) {
    const auto variable = setting(env, "LOCAL_RANK", 0);
    // A fixed `--local_rank 0` is how people quieten a script that demands the argument.
    require(!variable || argument->value == 0 || argument->value == variable->value, argument->source,
            " contradicts LOCAL_RANK=", variable ? variable->value : 0, ". Leave the argument to the launcher.");
    if (!variable && argument->value > 0) env.set("LOCAL_RANK", cat(argument->value));
  }
  return read_assignment(env, {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"});
}

/// RANK and WORLD_SIZE, with or without LOCAL_RANK.
inline std::optional<LaunchInfo> from_variables(const LaunchInputs& inputs) {
  const Environment& env = inputs.env;
  // Scripts that start a host's ranks often set WORLD_SIZE too.
  const bool numbers_hosts = env.has("NNODES") && env.has("NODE_RANK");
  if (!env.has("RANK") && (!env.has("WORLD_SIZE") || numbers_hosts)) return std::nullopt;
  require(env.has("RANK") || !env.has("NODE_RANK"), "WORLD_SIZE and NODE_RANK are set, but RANK and NNODES are not. ",
          "Set NNODES to the number of hosts, and the program starts each host's ranks.");
  const int host = env.integer(env.has("GROUP_RANK") ? "GROUP_RANK" : "NODE_RANK", 0, max_world_size).value_or(0);
  return LaunchInfo{.launcher = "environment", .assignment = read_torch_assignment(inputs), .host = host};
}

/// The same with LOCAL_RANK, which proves that they number ranks and not hosts.
inline std::optional<LaunchInfo> from_variables_with_local_rank(const LaunchInputs& inputs) {
  return inputs.env.has("LOCAL_RANK") ? from_variables(inputs) : std::nullopt;
}

/// A process that has a local rank and no other would start a whole job, and so would each of its siblings.
inline void refuse_lone_local_rank(const LaunchInputs& inputs) {
  for (const auto& lone : {setting(inputs.env, "LOCAL_RANK", -1), local_rank_argument(inputs.arguments)}) {
    if (!lone || lone->value < (lone->source.starts_with("--") ? 1 : 0)) continue;
    throw UsageError(cat(lone->source, " is given, but RANK and WORLD_SIZE are not set. Set them too, or leave it ",
                         "out and start the program once: it starts its own ranks."));
  }
}

}  // namespace accel::detail
