/// @file
/// The mpirun of Open MPI, of MVAPICH2, and of MPICH and Intel MPI (Hydra). No MPI library is linked or called.
/// None of them says where rank 0 is, but Hydra can pass a message.
#pragma once

#include <accel/job/start.hpp>

#include <climits>
#include <optional>

namespace accel::detail {

inline std::optional<Start> from_open_mpi(const Surroundings& around) {
  const Environment& env = around.env;
  if (!env.has("OMPI_COMM_WORLD_RANK") && !env.has("OMPI_COMM_WORLD_SIZE")) return std::nullopt;
  return Start{.launcher = "openmpi",
               .seat = read_seat(env, {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
                                       "OMPI_COMM_WORLD_LOCAL_SIZE"}),
               .job = first_of(env, {"OMPI_MCA_orte_precondition_transports", "PMIX_NAMESPACE"}).value_or("")};
}

inline std::optional<Start> from_mvapich(const Surroundings& around) {
  if (!around.env.has("MV2_COMM_WORLD_RANK")) return std::nullopt;
  return Start{.launcher = "mvapich",
               .seat = read_seat(around.env, {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK",
                                              "MV2_COMM_WORLD_LOCAL_SIZE"}),
               .job = around.env.text("MPIRUN_ID").value_or("")};
}

/// PMI_RANK without Hydra's local ranks, as `srun --mpi=pmi2` sets it: tried only once Slurm has been ruled out.
inline std::optional<Start> from_pmi(const Surroundings& around) {
  const Environment& env = around.env;
  if (!env.has("PMI_RANK") && !env.has("PMI_SIZE")) {
    require(!env.has("PMI_ID") || !env.has("PMI_PORT"), "PMI_ID and PMI_PORT are set, but PMI_RANK and PMI_SIZE ",
            "are not. Start mpirun without -pmi-port.");
    return std::nullopt;
  }
  Start start{.launcher = "mpich",
              .seat = read_seat(env, {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"})};
  // An address from the user leaves the descriptor to the program, whose own MPI_Init needs it.
  if (const auto fd = env.integer("PMI_FD", 0, INT_MAX); fd && (start.seat->on_one_host() || !env.has("MASTER_ADDR"))) {
    start.meeting = {.via = Meeting::Via::pmi, .pmi_fd = *fd};
  }
  return start;
}

inline std::optional<Start> from_hydra(const Surroundings& around) {
  return around.env.has("MPI_LOCALRANKID") ? from_pmi(around) : std::nullopt;
}

}  // namespace accel::detail
