/// @file
/// Works out how this process was started, as a pure function of its environment, arguments and files.
/// The innermost launcher wins, because the variables of outer ones are inherited. Outer ones still say where the
/// main host is.
#pragma once

#include <accel/job/launchers/accelerate.hpp>
#include <accel/job/launchers/aws_batch.hpp>
#include <accel/job/launchers/horovod.hpp>
#include <accel/job/launchers/kubeflow.hpp>
#include <accel/job/launchers/mpi.hpp>
#include <accel/job/launchers/own.hpp>
#include <accel/job/launchers/sagemaker.hpp>
#include <accel/job/launchers/slurm.hpp>
#include <accel/job/launchers/torchrun.hpp>
#include <accel/job/launchers/variables.hpp>
#include <accel/job/start.hpp>

#include <optional>
#include <string>
#include <utility>

namespace accel::detail {

inline constexpr int default_port = 29500;

inline Start innermost_launcher(const Surroundings& around) {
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
           from_slurm_allocation,
       }) {
    if (auto start = from(around)) return std::move(*start);
  }
  return {};
}

/// Takes what a scheduler around the launcher knows, and refuses a launcher that covers only one of its hosts.
inline void consult_scheduler(const Surroundings& around, Start& start) {
  Meeting& meeting = start.meeting;
  std::optional<Start> outer = from_sagemaker(around);
  if (!outer) outer = from_aws_batch(around);
  if (outer) {
    const Setting& size = start.seat->world_size;
    require(outer->hosts == 1 || !start.seat->on_one_host(), start.launcher, " put all of ", size.source,
            " on this host, but the ", outer->launcher, " job has ", outer->hosts,
            " hosts, and each would train alone. ", "Start the program without ", start.launcher,
            ", or give that all the hosts.");
    if (start.host == 0) start.host = outer->host;
    if (meeting.interface.empty()) meeting.interface = outer->meeting.interface;
    if (meeting.via == Meeting::Via::address) meeting.address = outer->meeting.address;
    if (start.job.empty()) start.job = outer->job;
  } else if (const auto job = around.env.text("SLURM_JOB_ID")) {
    if (start.job.empty()) start.job = *job;
    if (meeting.via == Meeting::Via::address && meeting.address.is_local() && !around.env.has("MASTER_ADDR")) {
      // Not the step's list: that is of mpirun's daemons, and lacks the node that mpirun is on.
      meeting.address = slurm_address(around.env, "SLURM_JOB_NODELIST", start.job).value_or(Address{});
    }
  }
}

inline void read_main_address(const Environment& env, Meeting& meeting) {
  if (meeting.via == Meeting::Via::horovod || meeting.via == Meeting::Via::pmi) return;
  if (const auto host = env.text("MASTER_ADDR"); host && !meeting.settled) {
    meeting.address.host = host_name(*host, "MASTER_ADDR");
  }
  meeting.address.port = env.integer("MASTER_PORT", 1, highest_port).value_or(meeting.address.port);
}

inline std::string how_to_name_main_host(std::string_view launcher) {
  if (launcher == "openmpi") return "Add -x MASTER_ADDR=<host of rank 0> to mpirun.";
  if (launcher == "mpich" || launcher == "mvapich") return "Add -genv MASTER_ADDR <host of rank 0> to mpirun.";
  if (launcher == "config") return "Set main_process_ip in the file that ACCEL_CONFIG names.";
  return "Set MASTER_ADDR to the host of rank 0.";
}

/// Leaves an address that is complete: of a TCP port, or of a Unix socket if the job's ranks are all here.
inline void complete_address(Start& start) {
  Address& address = start.meeting.address;
  const bool one_host = start.on_one_host();
  if (!address.is_local() || !one_host) start.main_host = address.host;
  if (start.meeting.via != Meeting::Via::address) return;
  // Ranks started by hand may each have a container, and so share no Unix socket.
  const bool by_hand = start.launcher == "environment" && !address.is_local();
  if (one_host && !by_hand) {
    address = local_address(cat(mix(hash(start.job), hash(cat(start.launcher, address.port)))));
    return;
  }
  require(!address.is_local(), "nothing says where rank 0 is, and ",
          start.seat ? start.seat->world_size.source : cat("a job of ", start.hosts, " hosts"),
          " may reach beyond this host. ", how_to_name_main_host(start.launcher));
  if (address.port == 0) address.port = default_port;
}

/// Applies the config file and accel's own variables.
inline void apply_user_settings(const Surroundings& around, Start& start) {
  const Environment& env = around.env;
  if (const auto config = AccelerateConfig::named_in(around)) config->apply(start);
  if (const auto asked = setting(env, "ACCEL_NPROC"); asked && start.seat) {
    const Setting& given = start.seat->local_size ? *start.seat->local_size : start.seat->world_size;
    require(start.seat->local_size ? asked->value == given.value : asked->value <= given.value, asked->source,
            " contradicts ", given.source, ". Unset it: under ", start.launcher, ", the launcher starts the ranks.");
  } else if (asked) {
    settle(start.ranks_here, *asked);
  }
  if (const auto job = env.text("ACCEL_JOB_ID")) start.job = *job;
  if (const auto interface = env.text("ACCEL_INTERFACE")) start.meeting.interface = *interface;
  if (!start.meeting.interface.empty() && !env.has("NCCL_SOCKET_IFNAME")) {
    start.exports.set("NCCL_SOCKET_IFNAME", cat('=', start.meeting.interface));  // '=' means this name exactly.
  }
}

inline Start discover(const Surroundings& around) {
  const Environment& env = around.env;
  if (auto own = from_own_launcher(around)) return std::move(*own);
  Start start = innermost_launcher(around);
  start.claim = mix(hash(start.job), hash(cat(start.launcher, start.seat ? start.seat->rank : start.host)));
  if (env.text(claim_variable) == cat(start.claim)) {  // A rank started this program, which is a job of its own.
    start = {.ranks_here = setting(env, "ACCEL_NPROC"), .claim = start.claim};
  } else {
    start.seat ? consult_scheduler(around, start) : refuse_lone_local_rank(around);
    apply_accelerate_launch(env, start);
    if (start.seat || start.hosts > 1 || env.has("ACCEL_CONFIG")) read_main_address(env, start.meeting);
    apply_user_settings(around, start);
  }
  complete_address(start);
  return start;
}

}  // namespace accel::detail
