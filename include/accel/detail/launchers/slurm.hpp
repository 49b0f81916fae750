/// @file
/// Slurm. Only the tasks of an srun step are ranks: a batch script and an interactive shell have SLURM_PROCID and
/// SLURM_NTASKS too, yet are one process.
#pragma once

#include <accel/detail/launchers/launch_info.hpp>
#include <accel/detail/launchers/slurm_lists.hpp>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

namespace accel::detail {

/// The first node of a list, and a port that follows from `job_id`, since jobs share nodes. The range lies below
/// torchrun's ports and those that the kernel hands out.
inline std::optional<Address> slurm_address(const Environment& env, std::string_view list_name,
                                            std::string_view job_id) {
  const auto list = env.text(list_name);
  if (!list) return std::nullopt;
  return Address{parse_node_list(*list, list_name).front(), 20000 + static_cast<int>(mix(hash(job_id)) % 9000)};
}

inline bool is_slurm_task(const Environment& env) {
  constexpr std::uint32_t last_real_step = 0xFFFFFFF0;  // Higher ids mark batch, interactive and external steps.
  const auto step = parse_number<std::uint32_t>(first_of(env, {"SLURM_STEP_ID", "SLURM_STEPID"}).value_or(""));
  return step && *step <= last_real_step && env.has("SLURM_STEP_NUM_TASKS") && !env.has("SLURM_PTY_PORT");
}

inline std::optional<LaunchInfo> from_srun(const LaunchInputs& inputs) {
  const Environment& env = inputs.env;
  if (!is_slurm_task(env)) return std::nullopt;
  RankAssignment assignment = read_assignment(env, {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", ""});
  // A world of another size was made by some launcher inside the step.
  if (env.has("RANK") && env.has("LOCAL_RANK") && env.text("WORLD_SIZE") != cat(assignment.world_size.value)) return {};

  if (const auto asked = setting(env, "SLURM_NTASKS_PER_NODE"); asked && assignment.world_size.value == 1) {
    require(asked->value == 1, asked->source, " asks for several ranks, but this step has SLURM_NTASKS=1. ",
            "Give srun --ntasks=", asked->value, ", or --ntasks-per-node=1 to run one rank.");
  }
  const int node = env.integer("SLURM_NODEID", 0, max_world_size).value_or(0);
  // The list of counts is in the order of the nodes' names, which a heterogeneous step does not number them by.
  if (const auto ranks = env.text("SLURM_GTIDS")) {
    assignment.local_size = {static_cast<int>(split(*ranks, ',').size()), cat("SLURM_GTIDS=", *ranks)};
  } else if (const auto list = env.text("SLURM_STEP_TASKS_PER_NODE")) {
    const auto counts = parse_task_list(*list, "SLURM_STEP_TASKS_PER_NODE");
    const std::string source = cat("SLURM_STEP_TASKS_PER_NODE=", *list);
    std::int64_t total = 0;
    for (const int count : counts) total += count;
    require(total == assignment.world_size.value, source, " does not add up to ", assignment.world_size.source, '.');
    const auto index = static_cast<std::size_t>(node);
    require(index < counts.size() && assignment.local_rank.value_or(0) < counts[index], source, " has no place for ",
            "SLURM_LOCALID=", assignment.local_rank.value_or(0), " on SLURM_NODEID=", node, '.');
    assignment.local_size = {counts[index], source};
  }
  LaunchInfo info{.launcher = "srun", .assignment = assignment, .host = node};
  info.job_id = cat(env.text("SLURM_JOB_ID").value_or(""), '.', *first_of(env, {"SLURM_STEP_ID", "SLURM_STEPID"}));
  info.rendezvous.address = slurm_address(env, "SLURM_STEP_NODELIST", info.job_id).value_or(Address{});
  return info;
}

/// Rank 0 need not be on a step's first node, and no variable says where it is. The tasks on the node where it is
/// sought, and on the one where it is, can tell at once that the others would wait in vain.
inline void check_main_node(const Environment& env, const LaunchInfo& info) {
  const auto here = env.text("SLURMD_NODENAME");
  const auto ranks = env.text("SLURM_GTIDS");
  const auto list = env.text("SLURM_STEP_NODELIST");
  if (!here || !ranks || !list || info.on_one_host()) return;
  const std::string& main = info.rendezvous.address.host;
  const auto nodes = parse_node_list(*list, "SLURM_STEP_NODELIST");
  if (std::find(nodes.begin(), nodes.end(), main) == nodes.end()) return;
  const bool main_rank_here = cat(',', *ranks, ',').find(",0,") != std::string::npos;
  require(main_rank_here == (main == *here), "the ranks would meet on ", main, ", but Slurm put rank 0 on ",
          main_rank_here ? *here : "another node", ". Set MASTER_ADDR", main_rank_here ? "=" : " to ",
          main_rank_here ? *here : "that node", '.');
}

/// A batch script or shell in an allocation: a plain start, which cannot reach other nodes.
inline std::optional<LaunchInfo> from_slurm_allocation(const LaunchInputs& inputs) {
  if (!inputs.env.has("SLURM_JOB_ID")) return std::nullopt;
  return LaunchInfo{.launcher = "slurm-allocation"};
}

}  // namespace accel::detail
