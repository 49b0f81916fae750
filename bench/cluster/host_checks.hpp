/// @file
/// What can be told of each host alone: its GPUs' number, its devices' speeds, and its own collectives.
#pragma once

#include "examiner.hpp"

#include <algorithm>
#include <iterator>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace bench::cluster {

class HostChecks {
 public:
  HostChecks(Examiner& examiner, const std::vector<Host>& hosts, Report& report)
      : examiner_(examiner), hosts_(hosts), report_(report) {}

  void run() {
    count_gpus();
    check_each_host(Test::devices, "each device's memory and arithmetic");
    check_each_host(Test::host, "the collectives inside each host");
  }

 private:
  /// A GPU that has fallen off the bus makes nothing slow: it is just not there.
  void count_gpus() {
    std::vector<double> counts;
    for (const std::size_t host : examiner_.working()) {
      if (hosts_[host].gpus) counts.push_back(static_cast<double>(hosts_[host].devices));
    }
    const auto usual = static_cast<std::size_t>(counts.empty() ? 0 : upper_median(counts));
    const std::string& type = report_.standards.instance_type;
    for (const std::size_t host : examiner_.working()) {
      const Host& one = hosts_[host];
      const std::size_t tested = one.gpus ? one.devices : 0;
      const std::size_t seen = one.gpus ? std::max(one.devices, one.visible) : 0;
      if (tested < usual) {
        examiner_.accuse_of_failure(
            host, {Fault::error, cat("it has ", counted(tested, "GPU"), ", and its peers ", usual)}, "");
      } else if (!published_for(type).empty() && seen < published_gpus) {
        examiner_.accuse({Kind::error,
                          {host},
                          cat("the check sees ", counted(seen, "GPU"), " there, but a ", type, " has ", published_gpus,
                              ". If that is meant, give --instance-type none")});
      } else if (tested < seen) {
        report_.notes.push_back(
            cat("only ", tested, " of the ", seen, " GPUs of ", one.name, " were tested. -g sets the number"));
      }
    }
  }

  /// Hosts are compared with those that have as many devices of the same model.
  void check_each_host(Test test, std::string_view what) {
    std::vector<Trial> trials;
    for (const std::size_t host : examiner_.working()) {
      if (test == Test::devices || hosts_[host].devices > 1) trials.push_back({test, {host}});
    }
    if (trials.empty()) return;
    examiner_.show_progress(cat("testing ", what));
    auto outcomes = examiner_.run(trials);
    std::erase_if(trials, [&](const Trial& trial) { return !outcomes.contains(trial) || !outcomes[trial].failed(); });
    for (auto& [trial, again] : examiner_.run(trials)) {
      if (again.failed())
        examiner_.accuse_of_failure(trial.hosts[0], again, test == Test::host ? "in its own collectives, " : "");
      outcomes[trial] = again;
    }

    std::map<std::pair<std::string, std::size_t>, std::map<Trial, Outcome>> alike;
    for (const auto& [trial, outcome] : outcomes) {
      const std::size_t host = trial.hosts[0];
      if (examiner_.works(host)) alike[{hosts_[host].model, hosts_[host].devices}][trial] = outcome;
    }
    std::vector<Suspect> suspects;
    std::size_t largest = 0;
    for (const auto& [kind, peers] : alike) {
      // A host's cores need not be alike, so each is compared with the same core of other hosts.
      const std::size_t count = metrics_of(test).size();
      const std::size_t stride =
          hosts_[peers.begin()->first.hosts[0]].gpus ? count : peers.begin()->second.figures.size();
      for (std::size_t first = 0; first < stride; ++first) find_suspects(peers, {first, stride}, suspects);
      for (std::size_t m = 0; m < count && peers.size() >= largest; ++m)
        report_.usual[metrics_of(test)[m]] = usual_of(peers, {m, count});
      if (peers.size() == 1 && alike.size() > 1 && test == Test::devices) {
        report_.notes.push_back(cat(hosts_[peers.begin()->first.hosts[0]].name,
                                    " has no peer with devices like its own, so those were not compared"));
      }
      largest = std::max(largest, peers.size());
    }
    examiner_.measure_again(suspects);
    accuse_hosts_or_devices(test, suspects);
  }

  static double usual_of(const std::map<Trial, Outcome>& peers, const Positions& alike) {
    std::vector<double> figures;
    for (const auto& [trial, outcome] : peers) std::ranges::copy(alike.in(outcome), std::back_inserter(figures));
    return upper_median(figures);
  }

  void find_suspects(const std::map<Trial, Outcome>& peers, const Positions& alike,
                     std::vector<Suspect>& suspects) const {
    const std::vector<Metric> all = metrics_of(peers.begin()->first.test);
    const Metric metric = all[alike.first % all.size()];
    const double usual = usual_of(peers, alike);
    std::vector<Trial> healthy;
    for (const auto& [trial, outcome] : peers) {
      if (!examiner_.is_slow(upper_median(alike.in(outcome)), usual, metric)) healthy.push_back(trial);
    }
    for (const auto& [trial, outcome] : peers) {
      for (std::size_t i = alike.first; i < outcome.figures.size(); i += alike.stride) {
        if (examiner_.is_slow(outcome.figures[i], usual, metric))
          suspects.push_back({{trial}, i, usual, healthy, alike, {}, outcome.figures[i]});
      }
    }
  }

  /// A host is slow if all of its devices are. One slow device explains its host's slow collectives.
  void accuse_hosts_or_devices(Test test, const std::vector<Suspect>& suspects) {
    std::map<std::size_t, std::map<std::size_t, const Suspect*>> slow;
    for (const Suspect& suspect : suspects) {
      const std::size_t host = suspect.trials[0].hosts[0];
      if (!suspect.cleared && examiner_.works(host))
        slow[host].try_emplace(suspect.figure / metrics_of(test).size(), &suspect);
    }
    for (const auto& [host, devices] : slow) {
      if (test == Test::host && report_.accuses(host)) continue;
      if (test == Test::host || devices.size() == hosts_[host].devices) {
        examiner_.accuse({Kind::slow_host, {host}, examiner_.evidence(*devices.begin()->second)});
        continue;
      }
      for (const auto& [device, suspect] : devices)
        examiner_.accuse({Kind::slow_device, {host}, examiner_.evidence(*suspect), device});
    }
  }

  Examiner& examiner_;
  const std::vector<Host>& hosts_;
  Report& report_;
};

}  // namespace bench::cluster
