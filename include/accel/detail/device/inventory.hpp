/// @file
/// What a backend finds on this host, from which `launch` chooses the backend and the number of ranks.
#pragma once

#include <string>
#include <string_view>

namespace accel::detail {

struct DeviceInventory {
  int devices = 0;           ///< 0 lets `launch` go on to the next backend.
  int default_ranks = 0;     ///< How many ranks a plain start makes.
  bool gpus = false;         ///< Whether each rank needs a device of its own, and an idle one is worth a warning.
  std::string summary = {};  ///< "8 GPUs (A100)", "2 cores", or why there are none.
  std::string model = {};    ///< Of the first GPU.
};

/// A backend that the program lists.
struct Candidate {
  std::string_view name;
  DeviceInventory (*inventory)() = nullptr;  ///< Null if it is not built in.
  bool spans_hosts = false;
  bool on_cpu = false;
};

}  // namespace accel::detail
