/// @file
/// SageMaker starts one process a host, and lists the hosts. A host's number is its place in that list, never the
/// suffix of its name: the list is sorted as text, so algo-10 comes before algo-2.
#pragma once

#include <accel/detail/base/json.hpp>
#include <accel/detail/launchers/launch_info.hpp>
#include <accel/detail/launchers/sagemaker_files.hpp>

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

namespace accel::detail {

inline constexpr int sagemaker_port = 7777;  // The port that AWS's own tools use.

inline std::string member_text(const Json& object, std::string_view key) {
  const Json* value = object.find(key);
  return value != nullptr ? value->text : "";
}

inline std::vector<std::string> names_in(const Json* list, std::string_view source) {
  require(list != nullptr && list->kind == Json::Kind::array, source, " must be a JSON array of names.");
  std::vector<std::string> names;
  names.reserve(list->items.size());
  for (const Json& item : list->items) names.push_back(host_name(item.text, cat("a name in ", source)));
  return names;
}

inline std::vector<std::string> names_in_variable(const Environment& env, std::string_view name) {
  const Json list = parse_json(env.text(name).value_or("[]"), name);
  return names_in(&list, name);
}

/// In a cluster of several instance groups, the hosts of those that the user names, else of those that the job's
/// distribution option names, else of those with GPUs. Empty if that means every host.
inline std::vector<std::string> training_group_hosts(const Environment& env, const Json& resources) {
  const Json* groups = resources.find("instance_groups");
  if (groups == nullptr || groups->items.size() < 2) return {};
  std::vector<std::string> all;
  std::vector<std::string> with_gpus;
  for (const Json& group : groups->items) {
    all.push_back(member_text(group, "instance_group_name"));
    const std::string type = member_text(group, "instance_type");
    if (type.starts_with("ml.p") || type.starts_with("ml.g")) with_gpus.push_back(all.back());
  }
  std::vector<std::string> chosen = names_in_variable(env, "SM_DISTRIBUTION_INSTANCE_GROUPS");
  if (const auto named = env.text("ACCEL_INSTANCE_GROUPS")) {
    chosen.clear();
    for (const auto name : split(*named, ',')) chosen.emplace_back(trim(name));
  }
  std::vector<std::string> hosts;
  for (const auto& name : chosen.empty() ? with_gpus : chosen) {
    const auto index = static_cast<std::size_t>(std::find(all.begin(), all.end(), name) - all.begin());
    require(index < all.size(), "the job has no instance group ", quote(name), ", but ", listed(all),
            ". Check ACCEL_INSTANCE_GROUPS.");
    const auto members = names_in(groups->items[index].find("hosts"), cat("a group's hosts in ", resources.key));
    hosts.insert(hosts.end(), members.begin(), members.end());
  }
  return hosts;
}

inline std::optional<LaunchInfo> from_sagemaker(const LaunchInputs& inputs) {
  const SageMakerFiles files(inputs);
  const Environment& env = inputs.env;
  // The file comes first, because under the mpi option every host gets the main host's variables.
  Json resources = files.file("resourceconfig.json");
  if (resources.kind == Json::Kind::null) resources = files.variable("SM_RESOURCE_CONFIG");
  std::vector<std::string> hosts;
  std::string current;
  std::string source = "SM_HOSTS";
  if (resources.kind != Json::Kind::null) {
    source = cat("hosts in ", resources.key);
    hosts = names_in(resources.find("hosts"), source);
    current = host_name(member_text(resources, "current_host"), cat("current_host in ", resources.key));
  } else {
    require_together(env, "SM_HOSTS", "SM_CURRENT_HOST");
    require(env.has("SM_HOSTS") || !env.has("SAGEMAKER_BASE_DIR"), "SAGEMAKER_BASE_DIR is set, but ",
            files.path("resourceconfig.json"), " cannot be read.");
    if (!env.has("SM_HOSTS")) return std::nullopt;
    hosts = names_in_variable(env, "SM_HOSTS");
    current = *env.text("SM_CURRENT_HOST");
  }
  require(std::count(hosts.begin(), hosts.end(), current) == 1, "the current host, ", quote(current), ", must be in ",
          source, " once.");
  const std::vector<std::string> chosen = training_group_hosts(env, resources);
  if (!chosen.empty()) hosts = chosen;

  LaunchInfo info{.launcher = "sagemaker",
                  .host = static_cast<int>(std::find(hosts.begin(), hosts.end(), current) - hosts.begin()),
                  .hosts = static_cast<int>(hosts.size()),
                  .rendezvous = {.address = {hosts.front(), sagemaker_port},
                                 .interface = member_text(resources, "network_interface_name"),
                                 .settled = !chosen.empty()},  // The PyTorch container's MASTER_ADDR ignores groups.
                  .job_id = env.text("TRAINING_JOB_NAME").value_or("")};
  std::string& interface = info.rendezvous.interface;
  if (interface.empty()) interface = env.text("SM_NETWORK_INTERFACE_NAME").value_or("");
  if (info.host == info.hosts) {
    info.excluded_because =
        cat(current, " is not in an instance group that trains. ACCEL_INSTANCE_GROUPS chooses them.");
  }
  return info;
}

}  // namespace accel::detail
