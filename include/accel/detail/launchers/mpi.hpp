/// @file
/// The mpirun of Open MPI, of MVAPICH2, and of MPICH and Intel MPI (Hydra). No MPI library is linked or called.
/// None of them says where rank 0 is, but Hydra can pass a message.
#pragma once

#include <accel/detail/launchers/launch_info.hpp>

#include <climits>
#include <optional>

namespace accel::detail {

inline std::optional<LaunchInfo> from_open_mpi(const LaunchInputs& inputs) {
  const Environment& env = inputs.env;
  if (!env.has("OMPI_COMM_WORLD_RANK") && !env.has("OMPI_COMM_WORLD_SIZE")) return std::nullopt;
  return LaunchInfo{.launcher = "openmpi",
                    .assignment = read_assignment(env, {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                                                        "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"}),
                    .job_id = first_of(env, {"OMPI_MCA_orte_precondition_transports", "PMIX_NAMESPACE"}).value_or("")};
}

inline std::optional<LaunchInfo> from_mvapich(const LaunchInputs& inputs) {
  if (!inputs.env.has("MV2_COMM_WORLD_RANK")) return std::nullopt;
  return LaunchInfo{
      .launcher = "mvapich",
      .assignment = read_assignment(inputs.env, {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE",
                                                 "MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"}),
      .job_id = inputs.env.text("MPIRUN_ID").value_or("")};
}

/// PMI_RANK without Hydra's local ranks, as `srun --mpi=pmi2` sets it: tried only once Slurm has been ruled out.
inline std::optional<LaunchInfo> from_pmi(const LaunchInputs& inputs) {
  const Environment& env = inputs.env;
  if (!env.has("PMI_RANK") && !env.has("PMI_SIZE")) {
    require(!env.has("PMI_ID") || !env.has("PMI_PORT"), "PMI_ID and PMI_PORT are set, but PMI_RANK and PMI_SIZE ",
            "are not. Start mpirun without -pmi-port.");
    return std::nullopt;
  }
  LaunchInfo info{.launcher = "mpich",
                  .assignment = read_assignment(env, {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"})};
  // An address from the user leaves the descriptor to the program, whose own MPI_Init needs it.
  if (const auto fd = env.integer("PMI_FD", 0, INT_MAX);
      fd && (info.assignment->on_one_host() || !env.has("MASTER_ADDR"))) {
    info.rendezvous = {.via = Rendezvous::Via::pmi, .pmi_fd = *fd};
  }
  return info;
}

inline std::optional<LaunchInfo> from_hydra(const LaunchInputs& inputs) {
  return inputs.env.has("MPI_LOCALRANKID") ? from_pmi(inputs) : std::nullopt;
}

}  // namespace accel::detail
