/// @file
/// From how a process was started and what its host has, to a backend and a number of ranks, and the words for them.
#pragma once

#include <accel/detail/base/environment.hpp>
#include <accel/detail/base/json.hpp>
#include <accel/detail/device/inventory.hpp>
#include <accel/detail/launchers/launch_info.hpp>
#include <accel/detail/net/interfaces.hpp>

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace accel::detail {

inline double timeout_from(const Environment& environment, std::optional<double> option) {
  require(!option || (is_finite(*option) && *option > 0), "GroupOptions::timeout is ", option.value_or(0),
          ". Give a number of seconds above 0.");
  return option ? *option : environment.seconds("ACCEL_TIMEOUT").value_or(600);
}

struct Choice {
  std::size_t index = 0;
  std::string_view backend = {};
  DeviceInventory inventory = {};
  std::string passed_over = {};  ///< The backends before it, and why they could not be used.
};

/// The sentence that says how a program gets a backend, or nothing if there is none of that name.
inline std::string how_to_add(std::string_view backend) {
  if (backend == "shm") return " To add shm, list accel::Shm in launch<...>.";
  if (backend != "nccl" && backend != "gloo") return {};
  return cat(" To add ", backend, ", list accel::", backend == "nccl" ? "Nccl" : "Gloo",
             " in launch<...> and link the CMake target accel::", backend, '.');
}

/// The candidates that ACCEL_BACKEND allows. Never empty.
inline std::vector<std::size_t> eligible(std::span<const Candidate> candidates, const Environment& env) {
  const auto wanted = env.text("ACCEL_BACKEND");
  std::vector<std::size_t> indices;
  std::string names;
  for (std::size_t index = 0; index < candidates.size(); ++index) {
    if (!wanted || lower_case(*wanted) == candidates[index].name) indices.push_back(index);
    names += cat(' ', candidates[index].name);
  }
  require(!indices.empty(), "ACCEL_BACKEND is ", quote(wanted.value_or("")), ", but this program has only", names,
          ". Choose from these, or unset it.", how_to_add(lower_case(wanted.value_or(""))));
  return indices;
}

/// The first that has devices here and reaches every host.
inline Choice choose_backend(std::span<const Candidate> candidates, const Environment& env, bool many_hosts,
                             bool cpu_only) {
  std::string passed_over;
  std::string advice;
  for (const std::size_t index : eligible(candidates, env)) {
    const Candidate& candidate = candidates[index];
    DeviceInventory inventory =
        candidate.inventory == nullptr         ? DeviceInventory{.summary = "not built in"}
        : cpu_only && !candidate.on_cpu        ? DeviceInventory{.summary = "the launcher or config asks for the CPU"}
        : many_hosts && !candidate.spans_hosts ? DeviceInventory{.summary = "it works on one host only"}
                                               : candidate.inventory();
    if (inventory.devices > 0) return {index, candidate.name, std::move(inventory), passed_over};
    passed_over += cat(passed_over.empty() ? "" : "; ", candidate.name, ": ", inventory.summary);
    if (candidate.inventory == nullptr) advice += how_to_add(candidate.name);
  }
  throw UsageError(
      cat("no backend can be used (", passed_over, ").",
          many_hosts ? " Across hosts, GPUs need Nccl and CPUs need Gloo: list it, and link its target." : advice));
}

inline int ranks_to_start(const LaunchInfo& info, const DeviceInventory& inventory) {
  if (!info.ranks_here) return inventory.default_ranks;
  require(info.ranks_here->value <= max_local_ranks, info.ranks_here->source, " is more than the limit of ",
          max_local_ranks, " ranks on a host.");
  return info.ranks_here->value;
}

/// "8 ranks, 4 of them here on 4 GPUs (A100), backend nccl, under sagemaker".
inline std::string describe(const LaunchInfo& info, const Choice& choice, const World& world) {
  return cat(
      counted(world.size, "rank"), world.local_size == world.size ? "" : cat(", ", world.local_size, " of them here"),
      " on ", choice.inventory.summary,
      info.assignment && choice.inventory.gpus && choice.inventory.devices == 1 && world.local_size > 1 ? " each" : "",
      ", backend ", choice.backend, choice.passed_over.empty() ? "" : cat(" (", choice.passed_over, ')'),
      info.launcher == "none" ? "" : cat(", from ", info.launcher));
}

inline std::string remedy_for_idle_gpus(const LaunchInfo& info) {
  if (!info.assignment) return {};
  if (info.ranks_per_task > 1) return cat(" Each task starts ", info.ranks_per_task, " ranks.");
  if (info.launcher != "environment") return cat(" Ask ", info.launcher, " for one rank for each GPU.");
  return " Unset RANK and WORLD_SIZE, and the program starts a rank for each GPU. On several hosts, set NODE_RANK and "
         "NNODES in their place.";
}

/// A warning if `ranks` on this host leave GPUs without work, else nothing.
inline std::string idle_gpus(const LaunchInfo& info, const DeviceInventory& inventory, int ranks) {
  if (!inventory.gpus || inventory.devices <= ranks) return {};
  std::vector<int> idle;
  for (int gpu = ranks; gpu < inventory.devices; ++gpu) idle.push_back(gpu);
  const Setting cause =
      info.assignment ? info.assignment->local_size.value_or(info.assignment->world_size) : info.ranks_here.value();
  return cat(numbered("GPU", idle), " of the ", inventory.devices, " visible ", idle.size() == 1 ? "is" : "are",
             " idle, because of ", cause.source, info.assignment ? cat(" from ", info.launcher) : "", '.',
             remedy_for_idle_gpus(info));
}

/// The ranks on this host as far as they can be known without meeting them, or 0.
inline int expected_local_ranks(const LaunchInfo& info, const DeviceInventory& inventory) {
  if (!info.assignment) return info.excluded_because.empty() ? ranks_to_start(info, inventory) : 0;
  if (info.assignment->local_size) return info.assignment->local_size->value * info.ranks_per_task;
  const bool all_here = info.on_one_host() || is_loopback(info.main_host);
  return all_here ? info.assignment->world_size.value * info.ranks_per_task : 0;
}

/// What ACCEL_DRY_RUN prints. It takes the other hosts to be like this one.
inline std::string plan_as_json(const LaunchInfo& info, const Choice& choice) {
  const int here = expected_local_ranks(info, choice.inventory);
  const long each = info.assignment ? info.ranks_per_task : ranks_to_start(info, choice.inventory);
  std::string ranks;
  for (int i = 0; i < (info.assignment ? each : here); ++i) ranks += cat(i == 0 ? "" : ", ", info.task() * each + i);
  return cat("{\"launcher\": ", json_string(info.launcher), ", \"world_size\": ", info.tasks() * each,
             ", \"local_size\": ", info.assignment && here == 0 ? "null" : cat(here), ", \"ranks\": [", ranks,
             "], \"main_host\": ", json_string(info.main_host), ", \"backend\": ", json_string(choice.backend), '}');
}

}  // namespace accel::detail
