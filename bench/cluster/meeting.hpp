/// @file
/// Brings the tasks of any launcher together, as accel brings ranks together, but goes on without those that are
/// missing.
#pragma once

#include "internals.hpp"
#include "settings.hpp"

#include <accel/detail/launch/process.hpp>

#include <algorithm>
#include <string>
#include <vector>

namespace bench::cluster {

struct Meeting {
  accel::detail::LaunchInfo info;
  accel::detail::Roster roster = {};

  static Meeting discover() {
    using namespace accel::detail;
    fill_closed_standard_descriptors();
    const auto env = Environment::current();
    require(!flag(env, "ACCEL_DRY_RUN"), "ACCEL_DRY_RUN is set, but cluster_check has no plan to print. Unset it.");
    require(RestartSettings::from(env, 0).limit == 0,
            "ACCEL_RESTARTS is set, but cluster_check never restarts. Unset it.");
    Meeting meeting{accel::detail::discover({env, {}, ::getppid()})};
    print_warnings(meeting.info);
    check_interface(meeting.info, env);
    export_variables(meeting.info.exports);
    obey_signals_as_first_process();
    return meeting;
  }

  void meet(double timeout) {
    auto request = make_join_request(info, timeout);
    request.noun = "task";
    request.may_lack_members = true;
    roster = meet_ranks(request);
  }

  /// That of a task which is missing has no id.
  [[nodiscard]] const accel::detail::Host& host_of(int task) const {
    return roster.hosts[static_cast<std::size_t>(task)];
  }

  [[nodiscard]] accel::World place() const {
    return accel::detail::world_of(roster.rank, roster.hosts.size(),
                                   [&](int task) -> const auto& { return host_of(task); });
  }

  [[nodiscard]] bool has_many_hosts() const {
    return std::ranges::any_of(roster.hosts,
                               [&](const auto& one) { return !one.id.empty() && one.id != host_of(0).id; });
  }

  /// The names of all hosts, where the scheduler gives them.
  [[nodiscard]] std::vector<std::string> expected_names() const {
    const auto env = Environment::current();
    const char* const variable = info.launcher == "srun" ? "SLURM_STEP_NODELIST" : "SLURM_JOB_NODELIST";
    const auto list = env.text(variable);
    return list ? accel::detail::parse_node_list(*list, variable) : std::vector<std::string>();
  }
};

}  // namespace bench::cluster
