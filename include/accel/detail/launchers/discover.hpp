/// @file
/// Works out how this process was started, as a pure function of its environment, arguments and files.
/// The innermost launcher wins, because the variables of outer ones are inherited. Outer ones still say where the
/// main host is.
#pragma once

#include <accel/detail/launchers/accelerate.hpp>
#include <accel/detail/launchers/aws_batch.hpp>
#include <accel/detail/launchers/horovod.hpp>
#include <accel/detail/launchers/kubeflow.hpp>
#include <accel/detail/launchers/launch_info.hpp>
#include <accel/detail/launchers/mpi.hpp>
#include <accel/detail/launchers/nodes.hpp>
#include <accel/detail/launchers/other_hosts.hpp>
#include <accel/detail/launchers/own.hpp>
#include <accel/detail/launchers/sagemaker.hpp>
#include <accel/detail/launchers/skypilot.hpp>
#include <accel/detail/launchers/slurm.hpp>
#include <accel/detail/launchers/torchrun.hpp>
#include <accel/detail/launchers/variables.hpp>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

namespace accel::detail {

inline constexpr int default_port = 29500;
inline constexpr std::string_view ranks_per_task_variable = "ACCEL_RANKS_PER_TASK";

inline LaunchInfo innermost_launcher(const LaunchInputs& inputs) {
  for (const auto from : {
           from_torchrun,  // Under srun or mpirun, the outer variables number its agents.
           from_horovod,
           from_open_mpi,  // In an allocation, its ranks inherit the Slurm variables of its daemons.
           from_mvapich,
           from_hydra,
           from_srun,
           from_variables_with_local_rank,
           from_pmi,
           from_kubeflow,
           from_variables,
           from_aws_batch,
           from_sagemaker,
           from_node_variables,
           from_skypilot,
           from_slurm_allocation,
       }) {
    if (auto info = from(inputs)) return std::move(*info);
  }
  return {};
}

/// Takes what a scheduler around the launcher knows, and refuses a launcher that covers only one of its hosts.
inline void consult_scheduler(const LaunchInputs& inputs, LaunchInfo& info) {
  Rendezvous& rendezvous = info.rendezvous;
  std::optional<LaunchInfo> outer = from_sagemaker(inputs);
  if (!outer) outer = from_aws_batch(inputs);
  if (outer) {
    const Setting& size = info.assignment->world_size;
    require(outer->hosts == 1 || !info.assignment->on_one_host(), info.launcher, " put all of ", size.source,
            " on this host, but the ", outer->launcher, " job has ", outer->hosts,
            " hosts, and each would train alone. ", "Start the program without ", info.launcher,
            ", or give that all the hosts.");
    if (info.host == 0) info.host = outer->host;
    if (rendezvous.interface.empty()) rendezvous.interface = outer->rendezvous.interface;
    if (rendezvous.via == Rendezvous::Via::address) rendezvous.address = outer->rendezvous.address;
    if (info.job_id.empty()) info.job_id = outer->job_id;
  } else if (const auto job_id = inputs.env.text("SLURM_JOB_ID")) {
    if (info.job_id.empty()) info.job_id = *job_id;
    if (rendezvous.via == Rendezvous::Via::address && rendezvous.address.is_local() && !inputs.env.has("MASTER_ADDR")) {
      // Not the step's list: that is of mpirun's daemons, and lacks the node that mpirun is on.
      rendezvous.address = slurm_address(inputs.env, "SLURM_JOB_NODELIST", info.job_id).value_or(Address{});
    }
  }
}

inline void read_main_address(const Environment& env, Rendezvous& rendezvous) {
  if (rendezvous.via == Rendezvous::Via::horovod || rendezvous.via == Rendezvous::Via::pmi) return;
  if (const auto host = env.text("MASTER_ADDR"); host && !rendezvous.settled) {
    rendezvous.address.host = host_name(*host, "MASTER_ADDR");
  }
  rendezvous.address.port = env.integer("MASTER_PORT", 1, highest_port).value_or(rendezvous.address.port);
}

inline std::string how_to_name_main_host(std::string_view launcher) {
  if (launcher == "openmpi") return "Add -x MASTER_ADDR=<host of rank 0> to mpirun.";
  if (launcher == "mpich" || launcher == "mvapich") return "Add -genv MASTER_ADDR <host of rank 0> to mpirun.";
  if (launcher == "config") return "Set main_process_ip in the file that ACCEL_CONFIG names.";
  return "Set MASTER_ADDR to the host of rank 0.";
}

/// Leaves an address that is complete: of a TCP port, or of a Unix socket if the job's ranks are all here.
inline void complete_address(LaunchInfo& info) {
  Address& address = info.rendezvous.address;
  const bool one_host = info.on_one_host();
  if (!address.is_local() || !one_host) info.main_host = address.host;
  if (info.rendezvous.via != Rendezvous::Via::address) return;
  // Ranks started by hand may each have a container, and so share no Unix socket.
  const bool by_hand = info.launcher == "environment" && !address.is_local();
  if (one_host && !by_hand) {
    address = local_address(cat(mix(hash(info.job_id), hash(cat(info.launcher, address.port)))));
    return;
  }
  require(!address.is_local(), "nothing says where rank 0 is, and ",
          info.assignment ? info.assignment->world_size.source : cat("a job of ", info.hosts, " hosts"),
          " may reach beyond this host. ", how_to_name_main_host(info.launcher));
  if (address.port == 0) address.port = default_port;
}

/// Applies the config file and accel's own variables.
inline void apply_user_settings(const LaunchInputs& inputs, LaunchInfo& info) {
  const Environment& env = inputs.env;
  if (const auto config = AccelerateConfig::named_in(inputs)) config->apply(info);
  check_node_variables(env, info);
  if (const auto each = setting(env, ranks_per_task_variable); each && info.assignment) {
    const Setting& tasks = info.assignment->world_size;
    require(each->value <= std::min(max_local_ranks, max_world_size / tasks.value), each->source, " with ",
            tasks.source, " is more than the limit of ", max_local_ranks, " ranks on a host, or ", max_world_size,
            " in a job.");
    info.ranks_per_task = each->value;
  } else if (each) {
    assign_once(info.ranks_here, *each);
  }
  if (const auto asked = setting(env, "ACCEL_NPROC"); asked && info.assignment) {
    const Setting& given = info.assignment->local_size ? *info.assignment->local_size : info.assignment->world_size;
    const int ranks = given.value * info.ranks_per_task;
    require(
        info.assignment->local_size ? asked->value == ranks : asked->value <= ranks, asked->source, " contradicts ",
        given.source, ". Unset it: under ", info.launcher, ", the launcher starts the ranks.",
        info.launcher == "environment" ? " If RANK and WORLD_SIZE count hosts, set NODE_RANK and NNODES instead." : "");
  } else if (asked) {
    assign_once(info.ranks_here, *asked);
  }
  if (const auto job_id = env.text("ACCEL_JOB_ID")) info.job_id = *job_id;
  if (const auto interface = env.text("ACCEL_INTERFACE")) info.rendezvous.interface = *interface;
  if (!info.rendezvous.interface.empty() && !env.has("NCCL_SOCKET_IFNAME")) {
    info.exports.set("NCCL_SOCKET_IFNAME", cat('=', info.rendezvous.interface));  // '=' means this name exactly.
  }
}

inline LaunchInfo discover(const LaunchInputs& inputs) {
  const Environment& env = inputs.env;
  if (auto own = from_own_launcher(inputs)) return std::move(*own);
  LaunchInfo info = innermost_launcher(inputs);
  info.claim = mix(hash(info.job_id), hash(cat(info.launcher, info.task())));
  if (env.text(claim_variable) == cat(info.claim)) {  // A rank started this program, which is a job of its own.
    info = {.ranks_here = setting(env, "ACCEL_NPROC"), .claim = info.claim};
  } else {
    info.assignment ? consult_scheduler(inputs, info) : refuse_lone_local_rank(inputs);
    apply_accelerate_launch(env, info);
    if (info.assignment || info.hosts > 1 || env.has("ACCEL_CONFIG")) read_main_address(env, info.rendezvous);
    apply_user_settings(inputs, info);
    if (info.on_one_host() && info.excluded_because.empty()) heed_other_hosts(inputs, info);
    if (info.launcher == "srun") check_main_node(env, info);
  }
  complete_address(info);
  return info;
}

}  // namespace accel::detail
