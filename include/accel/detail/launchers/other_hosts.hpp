/// @file
/// Signs that a job has other hosts, from schedulers that say too little for accel to reach them. The variables belong
/// to other programs, so a value that makes no sense is no sign, and no error either.
#pragma once

#include <accel/detail/base/json.hpp>
#include <accel/detail/launchers/launch_info.hpp>
#include <accel/detail/net/interfaces.hpp>

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace accel::detail {

struct HostsVariable {
  enum class Holds {
    count,    ///< A number, or an elastic range such as 2:4.
    list,     ///< Names, which may repeat, and may each be followed by a number of slots.
    file,     ///< The path of a file whose lines start with a name.
    cluster,  ///< JSON, whose member "cluster" has a list of hosts for each role.
  };

  std::string_view name;
  Holds holds = Holds::count;
};

inline constexpr HostsVariable hosts_variables[] = {
    {"NNODES"},
    {"PET_NNODES"},  // Kubeflow.
    {"SLURM_JOB_NUM_NODES"},
    {"SLURM_NNODES"},
    {"SKYPILOT_NUM_NODES"},
    {"SKYPILOT_NODE_IPS", HostsVariable::Holds::list},
    {"PBS_NUM_NODES"},
    {"PBS_NODEFILE", HostsVariable::Holds::file},
    {"LSB_HOSTS", HostsVariable::Holds::list},  // LSF.
    {"LSB_MCPU_HOSTS", HostsVariable::Holds::list},
    {"LSB_DJOB_HOSTFILE", HostsVariable::Holds::file},
    {"NHOSTS"},  // Grid Engine.
    {"PE_HOSTFILE", HostsVariable::Holds::file},
    {"COBALT_NODEFILE", HostsVariable::Holds::file},
    {"OAR_NODEFILE", HostsVariable::Holds::file},
    {"FLUX_JOB_NNODES"},
    {"_CONDOR_NPROCS"},
    {"LWS_GROUP_SIZE"},  // Kubernetes' LeaderWorkerSet.
    {"VC_WORKER_NUM"},   // Volcano.
    {"VC_WORKER_HOSTS", HostsVariable::Holds::list},
    {"CLUSTER_SPEC", HostsVariable::Holds::cluster},  // Vertex AI.
    {"TF_CONFIG", HostsVariable::Holds::cluster},
    {"BATCH_HOSTS_FILE", HostsVariable::Holds::file},  // Google Cloud Batch.
    {"AZUREML_NODE_COUNT"},
    {"AZ_BATCH_NODE_LIST", HostsVariable::Holds::list},
    {"AZ_BATCH_HOST_LIST", HostsVariable::Holds::list},
    {"AWS_BATCH_JOB_NUM_NODES"},
};

/// How many hosts a variable shows, where 2 stands for any more than one, and 0 for "it does not say".
class HostCounter {
 public:
  explicit HostCounter(const LaunchInputs& inputs) : inputs_(inputs) {}

  [[nodiscard]] int operator()(const HostsVariable& variable) const {
    const auto value = inputs_.env.text(variable.name);
    if (!value) return 0;
    switch (variable.holds) {
      case HostsVariable::Holds::count:
        return std::clamp(parse_number<int>(split(*value, ':').back()).value_or(0), 0, 2);
      case HostsVariable::Holds::list: return in_list(*value);
      case HostsVariable::Holds::file: return in_file(inputs_.read(*value).value_or(""));
      case HostsVariable::Holds::cluster: return in_cluster(*value);
    }
    return 0;
  }

 private:
  static int in_list(std::string list) {
    std::replace_if(list.begin(), list.end(), [](char c) { return c == ',' || c == ';' || c == '\n'; }, ' ');
    std::vector<std::string_view> names = split(list, ' ');
    std::erase_if(names, [](std::string_view word) { return word.empty() || parse_number<int>(word); });
    if (names.empty()) return 0;
    return std::all_of(names.begin(), names.end(), [&](std::string_view name) { return name == names[0]; }) ? 1 : 2;
  }

  static int in_file(std::string_view text) {
    std::string list;
    for (std::string_view line : split(text, '\n')) {
      line = trim(line);
      list += cat(line.substr(0, line.find_first_of(" \t#")), ' ');
    }
    return in_list(list);
  }

  static int in_cluster(std::string_view text) {
    std::size_t hosts = 0;
    try {
      const Json root = parse_json(text, "");
      if (const Json* cluster = root.find("cluster")) {
        for (const Json& role : cluster->items) hosts += role.items.size();
      }
    } catch (const UsageError&) {
      return 0;
    }
    return static_cast<int>(std::min<std::size_t>(hosts, 2));
  }

  const LaunchInputs& inputs_;
};

/// The variables that show other hosts, as "NAME is 'value'", or nothing. A mere hint does not count if `one_host`
/// says that a launcher has counted the hosts, or if one of the variables has.
inline std::optional<std::string> sign_of_other_hosts(const LaunchInputs& inputs, bool one_host) {
  const Environment& env = inputs.env;
  const auto shown = [&](std::string_view name) { return cat(name, " is ", quote(*env.text(name))); };
  for (const HostsVariable& variable : hosts_variables) {
    const int hosts = HostCounter(inputs)(variable);
    if (hosts > 1) return shown(variable.name);
    one_host = one_host || hosts == 1;
  }
  const auto main = env.text("MASTER_ADDR");
  for (const std::string_view index : {"NODE_RANK", "GROUP_RANK", "LWS_WORKER_INDEX"}) {
    const auto number = parse_number<int>(env.text(index).value_or(""));
    if (number > 0) return shown(index);
    // Scripts for one host set the first two to 0, and MASTER_ADDR to localhost.
    if (number == 0 && main && !is_loopback(*main) && !one_host)
      return cat(shown(index), " and ", shown("MASTER_ADDR"));
  }
  // These also number the independent runs of a sweep, which have no use for an address.
  for (const std::string_view index : {"JOB_COMPLETION_INDEX", "BATCH_TASK_INDEX", "AWS_BATCH_JOB_ARRAY_INDEX"}) {
    if (env.has(index) && main && !is_loopback(*main) && !one_host)
      return cat(shown(index), " and ", shown("MASTER_ADDR"));
  }
  return std::nullopt;
}

/// For a job that is all on this host. That stands if a launcher or NNODES says so, and is otherwise refused.
inline void heed_other_hosts(const LaunchInputs& inputs, LaunchInfo& info) {
  if (parse_number<int>(inputs.env.text("NNODES").value_or("")) == 1) return;
  const auto sign = sign_of_other_hosts(inputs, info.launcher != "none");
  if (!sign) return;
  const bool slurm = sign->starts_with("SLURM_");
  if (info.assignment) {
    // Steps on one node of an allocation are usual.
    if (slurm) return;
    info.warnings.push_back(cat(*sign, ", but ", info.launcher, " put all of ", info.assignment->world_size.source,
                                " on this host, so it trains without the others."));
    return;
  }
  throw UsageError(
      cat(*sign, ", so the job has several hosts, but this one would train alone. ",
          slurm ? "Put srun before the command"
                : "Start the program once on each with NNODES, NODE_RANK and MASTER_ADDR, or under torchrun or mpirun",
          ". To use this host only, set NNODES=1."));
}

}  // namespace accel::detail
