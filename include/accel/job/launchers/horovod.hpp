/// @file
/// horovodrun in its Gloo mode. In its MPI mode it is mpirun, and sets none of these variables.
#pragma once

#include <accel/job/start.hpp>

#include <optional>

namespace accel::detail {

inline std::optional<Start> from_horovod(const Surroundings& around) {
  const Environment& env = around.env;
  if (!env.has("HOROVOD_RANK") && !env.has("HOROVOD_SIZE")) return std::nullopt;
  require(!flag(env, "HOROVOD_ELASTIC"), "HOROVOD_ELASTIC is set, but a running job cannot change its size. ",
          "Give horovodrun -np and -H in place of a host discovery script.");
  Start start{.launcher = "horovodrun",
              .seat = read_seat(env, {"HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_RANK", "HOROVOD_LOCAL_SIZE"})};
  require_together(env, "HOROVOD_GLOO_RENDEZVOUS_ADDR", "HOROVOD_GLOO_RENDEZVOUS_PORT");
  if (const auto server = env.text("HOROVOD_GLOO_RENDEZVOUS_ADDR")) {
    start.meeting = {.via = Meeting::Via::horovod,
                     .address = {host_name(*server, "HOROVOD_GLOO_RENDEZVOUS_ADDR"),
                                 *env.integer("HOROVOD_GLOO_RENDEZVOUS_PORT", 1, highest_port)},
                     .interface = env.text("HOROVOD_GLOO_IFACE").value_or("")};
    start.job = start.meeting.address.text();
  }
  return start;
}

}  // namespace accel::detail
