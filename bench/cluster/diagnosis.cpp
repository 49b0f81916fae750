// The order of the check: each host alone, all pairs, the whole job, and then what is left to be said.
#include "host_checks.hpp"
#include "pair_checks.hpp"
#include "report.hpp"

namespace bench::cluster {
namespace {

class Diagnosis {
 public:
  Diagnosis(Cluster& cluster, const Standards& standards)
      : hosts_(cluster.hosts()), report_{standards, {}}, examiner_(cluster, report_) {}

  Report run() && {
    HostChecks(examiner_, hosts_, report_).run();
    PairChecks(examiner_, hosts_, report_).run();
    for (std::size_t host = 0; host < hosts_.size(); ++host) {
      if (!hosts_[host].idle_efa.empty()) examiner_.accuse({Kind::tcp_fallback, {host}, hosts_[host].idle_efa});
    }
    check_job();
    report_.hosts = hosts_;
    account_for_failures();
    compare_with_published();
    refuse_unmeasured_floors();
    std::ranges::stable_sort(report_.findings, {}, &Finding::kind);
    return std::move(report_);
  }

 private:
  /// On the hosts that a user would keep, since one slow host sets the pace of all. If those are too few, on all that
  /// can reach each other.
  void check_job() {
    Hosts hosts = examiner_.working();
    const Hosts excluded = report_.to_exclude();
    const auto is_excluded = [&](std::size_t host) { return std::ranges::binary_search(excluded, host); };
    const bool all_connect = std::ranges::none_of(
        report_.findings, [](const Finding& one) { return one.hosts.size() == 2 && one.is_failure(); });
    if (!all_connect || std::ssize(hosts) - std::ranges::count_if(hosts, is_excluded) >= 2)
      std::erase_if(hosts, is_excluded);
    if (hosts.size() < 2) return;
    examiner_.show_progress(cat("testing ", counted(hosts.size(), "host"), " together"));
    const Trial job{Test::job, hosts};
    const auto outcomes = examiner_.run({job});
    if (outcomes.empty()) return check_job();  // A host has been lost.
    const Outcome& outcome = outcomes.at(job);
    report_.job = job;
    if (!outcome.failed() && report_.usual.contains(Metric::pair) && outcome.figure() < report_.usual[Metric::pair] / 4)
      report_.notes.emplace_back(
          "the whole job has under a quarter of a pair's speed, so the network may be congested");
    if (!examiner_.is_slow(outcome.figure(), 0, Metric::job)) return;
    std::vector<Suspect> suspects{{.trials = {job}, .last = outcome, .best = outcome.figure()}};
    examiner_.measure_again(suspects);
    const Suspect& suspect = suspects[0];
    if (suspect.cleared || examiner_.has_lost_host(job)) return;
    examiner_.accuse(suspect.best > 0 ? Finding{Kind::slow_job, {}, examiner_.evidence(suspect)}
                                      : Finding{kind_of(suspect.last.fault), {}, suspect.last.detail});
  }

  /// A later success excuses a hang or an error, but never a wrong result.
  void account_for_failures() {
    for (const auto& [trial, outcome] : examiner_.failures()) {
      const Hosts blamed = trial.test == Test::job ? Hosts() : trial.hosts;
      const auto explains = [&](const Finding& one) { return one.hosts == blamed && one.is_failure(); };
      if (!std::ranges::all_of(blamed, [&](std::size_t host) { return examiner_.works(host); }) ||
          std::ranges::any_of(report_.findings, explains)) {
        continue;
      }
      const Finding once{kind_of(outcome.fault), blamed, cat(outcome.detail, ", but not when it was tried again")};
      outcome.fault == Fault::wrong_result ? examiner_.accuse(once) : report_.notes.push_back(report_.describe(once));
    }
    for (std::size_t host = 0; host < hosts_.size(); ++host) {
      const Host& one = hosts_[host];
      if (one.state.failed()) examiner_.accuse({kind_of(one.state.fault), {host}, one.state.detail});
    }
  }

  /// Peers cannot show that all are slow. Published figures differ by a third, so only half of one is too little.
  void compare_with_published() {
    const bool alike =
        report_.standards.bytes >= published_bytes && std::ranges::all_of(examiner_.working(), [&](std::size_t host) {
          return hosts_[host].gpus && hosts_[host].devices == published_gpus;
        });
    for (const Published& theirs : published_for(report_.standards.instance_type)) {
      const auto ours = report_.usual.find(theirs.metric);
      if (ours == report_.usual.end()) continue;
      report_.comparisons.push_back({theirs, ours->second, alike});
      if (!alike || ours->second >= theirs.figure / 2) continue;
      const std::string evidence = report_.describe(report_.comparisons.back());
      if (theirs.metric == Metric::pair) examiner_.accuse({Kind::slow_job, {}, evidence});
      for (const std::size_t host : examiner_.working()) {
        const Outcome* own = theirs.metric == Metric::pair ? nullptr : report_.find({Test::host, {host}});
        if (own != nullptr && own->figure() < theirs.figure / 2 && !report_.accuses(host))
          examiner_.accuse({Kind::slow_host, {host}, evidence});
      }
    }
  }

  void refuse_unmeasured_floors() {
    for (std::size_t m = 0; m < metrics.size(); ++m) {
      const auto metric = static_cast<Metric>(m);
      const bool measured = metric == Metric::job ? report_.job.has_value() : report_.usual.contains(metric);
      if (report_.standards.floor(metric) > 0 && !measured && report_.ok())
        examiner_.accuse(
            {Kind::error, {}, cat("the floor for ", metrics[m].key, " cannot be checked on so few hosts or devices")});
    }
  }

  const std::vector<Host>& hosts_;
  Report report_;
  Examiner examiner_;
};

}  // namespace

Report diagnose(Cluster& cluster, const Standards& standards) {
  const double start = now();
  Report report = Diagnosis(cluster, standards).run();
  report.seconds = now() - start;
  return report;
}

}  // namespace bench::cluster
