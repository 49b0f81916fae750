/// @file
/// horovodrun in its Gloo mode. In its MPI mode it is mpirun, and sets none of these variables.
#pragma once

#include <accel/detail/launchers/launch_info.hpp>

#include <optional>

namespace accel::detail {

inline std::optional<LaunchInfo> from_horovod(const LaunchInputs& inputs) {
  const Environment& env = inputs.env;
  if (!env.has("HOROVOD_RANK") && !env.has("HOROVOD_SIZE")) return std::nullopt;
  require(!flag(env, "HOROVOD_ELASTIC"), "HOROVOD_ELASTIC is set, but a running job cannot change its size. ",
          "Give horovodrun -np and -H in place of a host discovery script.");
  LaunchInfo info{
      .launcher = "horovodrun",
      .assignment = read_assignment(env, {"HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_RANK", "HOROVOD_LOCAL_SIZE"})};
  require_together(env, "HOROVOD_GLOO_RENDEZVOUS_ADDR", "HOROVOD_GLOO_RENDEZVOUS_PORT");
  if (const auto server = env.text("HOROVOD_GLOO_RENDEZVOUS_ADDR")) {
    info.rendezvous = {.via = Rendezvous::Via::horovod,
                       .address = {host_name(*server, "HOROVOD_GLOO_RENDEZVOUS_ADDR"),
                                   *env.integer("HOROVOD_GLOO_RENDEZVOUS_PORT", 1, highest_port)},
                       .interface = env.text("HOROVOD_GLOO_IFACE").value_or("")};
    info.job_id = info.rendezvous.address.text();
  }
  return info;
}

}  // namespace accel::detail
