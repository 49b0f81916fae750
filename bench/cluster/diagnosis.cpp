// Decides what to measure, and whom to blame: each host alone, then all pairs, then the whole job.
#include "examiner.hpp"
#include "report.hpp"

namespace bench::cluster {
namespace {

using Kind = Finding::Kind;
using Hosts = std::vector<std::size_t>;

Kind kind_of(Fault fault) {
  switch (fault) {
    case Fault::missing: return Kind::missing;
    case Fault::hang: return Kind::hang;
    case Fault::wrong_result: return Kind::wrong_result;
    default: return Kind::error;
  }
}

class Diagnosis {
 public:
  Diagnosis(Cluster& cluster, const Standards& standards)
      : cluster_(cluster), hosts_(cluster.hosts()), report_{standards, {}}, examiner_(cluster, report_) {}

  Report run() && {
    check_inventories();
    check_each_host(Test::devices, "each device's memory and arithmetic");
    check_each_host(Test::host, "the collectives inside each host");
    check_pairs();
    for (std::size_t host = 0; host < hosts_.size(); ++host) {
      if (!hosts_[host].idle_efa.empty()) accuse({Kind::tcp_fallback, {host}, hosts_[host].idle_efa});
    }
    check_job();
    report_.hosts = hosts_;
    account_for_failures();
    compare_with_published();
    std::ranges::stable_sort(report_.findings, {}, &Finding::kind);
    return std::move(report_);
  }

 private:
  void accuse(Finding finding) { report_.findings.push_back(std::move(finding)); }

  /// A host that fails takes no further part.
  void accuse_of_failure(std::size_t host, const Outcome& outcome, std::string_view where) {
    if (!works(host)) return;
    accuse({kind_of(outcome.fault), {host}, cat(where, outcome.detail)});
    broken_.insert(host);
  }

  [[nodiscard]] bool works(std::size_t host) const { return !hosts_[host].state.failed() && !broken_.contains(host); }

  [[nodiscard]] Hosts working() const {
    Hosts found;
    for (std::size_t host = 0; host < hosts_.size(); ++host) {
      if (works(host)) found.push_back(host);
    }
    return found;
  }

  [[nodiscard]] std::string evidence(const Suspect& suspect) const {
    const Metric metric = suspect.metric();
    const double floor = report_.standards.floor(metric);
    return cat(name_of(metric).words, " reached ", with_unit(suspect.best, metric), " in the best of ",
               suspect.tries + 1, " tries, ",
               suspect.best < floor ? cat("and the floor is ", rounded(floor))
                                    : cat("and its peers ", rounded(suspect.usual)));
  }

  /// A GPU that has fallen off the bus makes nothing slow: it is just not there.
  void check_inventories() {
    std::vector<double> counts;
    for (const std::size_t host : working()) {
      if (hosts_[host].gpus) counts.push_back(static_cast<double>(hosts_[host].devices));
    }
    const auto usual = static_cast<std::size_t>(counts.empty() ? 0 : upper_median(counts));
    for (const std::size_t host : working()) {
      const std::size_t gpus = hosts_[host].gpus ? hosts_[host].devices : 0;
      if (gpus < usual)
        accuse_of_failure(host, {Fault::error, cat("it has ", counted(gpus, "GPU"), ", and its peers ", usual)}, "");
    }
  }

  /// Hosts are compared with those that have as many devices of the same model.
  void check_each_host(Test test, std::string_view what) {
    std::vector<Trial> trials;
    for (const std::size_t host : working()) {
      if (test == Test::devices || hosts_[host].devices > 1) trials.push_back({test, {host}});
    }
    if (trials.empty()) return;
    cluster_.show_progress(cat("testing ", what));
    auto outcomes = examiner_.run(trials);
    std::erase_if(trials, [&](const Trial& trial) { return !outcomes.contains(trial) || !outcomes[trial].failed(); });
    for (auto& [trial, again] : examiner_.run(trials)) {
      if (again.failed())
        accuse_of_failure(trial.hosts[0], again, test == Test::host ? "in its own collectives, " : "");
      outcomes[trial] = again;
    }

    std::map<std::pair<std::string, std::size_t>, std::map<Trial, Outcome>> alike;
    for (const auto& [trial, outcome] : outcomes) {
      const std::size_t host = trial.hosts[0];
      if (works(host)) alike[{hosts_[host].model, hosts_[host].devices}][trial] = outcome;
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
      if (!suspect.cleared && works(host)) slow[host].try_emplace(suspect.figure / metrics_of(test).size(), &suspect);
    }
    for (const auto& [host, devices] : slow) {
      if (test == Test::host && slow_inside_.contains(host)) continue;
      slow_inside_.insert(host);
      if (test == Test::host || devices.size() == hosts_[host].devices) {
        accuse({Kind::slow_host, {host}, evidence(*devices.begin()->second)});
        continue;
      }
      for (const auto& [device, suspect] : devices) accuse({Kind::slow_device, {host}, evidence(*suspect), device});
    }
  }

  void check_pairs() {
    const Hosts stalled = run_tournament(working());
    std::vector<double> speeds;
    std::vector<const Trial*> pairs;
    for (const auto& [trial, outcome] : report_.outcomes) {
      if (trial.test != Test::pair || outcome.failed() || examiner_.has_lost_host(trial)) continue;
      speeds.push_back(outcome.figure());
      pairs.push_back(&trial);
    }
    if (!speeds.empty()) {
      // Not the median: among four hosts, one slow host and one slow link spoil four pairs of the six.
      usual_pair_ = report_.usual[Metric::pair] = from_top(speeds, std::max<std::size_t>(speeds.size() / 4, 1) - 1);
      healthy_pair_ = {*pairs[static_cast<std::size_t>(std::ranges::find(speeds, usual_pair_) - speeds.begin())]};
    }
    check_links(check_network_of_hosts(stalled));
  }

  /// Returns the hosts that failed with three partners in a row. They sit out, or each round would wait for them.
  Hosts run_tournament(const Hosts& players) {
    std::map<std::size_t, int> failures_in_a_row;
    const std::size_t rounds = players.size() < 2 ? 0 : players.size() - 1 + players.size() % 2;
    for (std::size_t round = 0; round < rounds; ++round) {
      cluster_.show_progress(cat("testing pairs of hosts, round ", round + 1, " of ", rounds));
      std::vector<Trial> trials;
      for (const auto [a, b] : tournament_round(players.size(), round)) {
        if (std::max(failures_in_a_row[players[a]], failures_in_a_row[players[b]]) < 3)
          trials.push_back(pair_of(players[a], players[b]));
      }
      for (const auto& [trial, outcome] : examiner_.run(trials)) {
        for (const std::size_t host : trial.hosts)
          failures_in_a_row[host] = outcome.failed() ? failures_in_a_row[host] + 1 : 0;
      }
    }
    Hosts stalled;
    for (const auto& [host, failures] : failures_in_a_row) {
      if (failures >= 3) stalled.push_back(host);
    }
    return stalled;
  }

  /// 0 for those that failed.
  [[nodiscard]] std::vector<double> speeds_with(std::size_t host) const {
    std::vector<double> speeds;
    for (std::size_t other = 0; other < hosts_.size(); ++other) {
      const Outcome* outcome = other != host && works(other) ? report_.find(pair_of(host, other)) : nullptr;
      if (outcome != nullptr) speeds.push_back(outcome->figure());
    }
    return speeds;
  }

  /// A host is to blame if it is slow with three quarters of its partners, and again with healthy ones. Returns the
  /// speed to expect of each slow host.
  std::map<std::size_t, double> check_network_of_hosts(const Hosts& stalled) {
    Hosts doubtful;
    Hosts healthy;
    for (const std::size_t host : working()) {
      const std::vector<double> speeds = speeds_with(host);
      const auto slow =
          std::ranges::count_if(speeds, [&](double one) { return examiner_.is_slow(one, usual_pair_, Metric::pair); });
      const bool mostly_slow = slow >= 2 && 4 * slow >= 3 * std::ssize(speeds);
      (mostly_slow || std::ranges::count(stalled, host) != 0 ? doubtful : healthy).push_back(host);
    }
    const Hosts partners = healthy.empty() ? doubtful : healthy;
    std::vector<Suspect> suspects;
    for (const std::size_t host : doubtful) {
      Suspect suspect{{}, 0, usual_pair_, healthy_pair_};
      for (std::size_t i = 0; i < std::min<std::size_t>(partners.size(), 4); ++i) {
        const std::size_t partner = partners[(suspects.size() + 1 + i) % partners.size()];
        if (partner != host) suspect.trials.push_back(pair_of(host, partner));
      }
      if (suspect.trials.empty()) return {};
      suspects.push_back(suspect);
    }
    examiner_.measure_again(suspects);

    std::map<std::size_t, double> slow_hosts;
    for (std::size_t i = 0; i < suspects.size(); ++i) {
      const Suspect& suspect = suspects[i];
      if (suspect.cleared || !works(doubtful[i])) continue;
      if (suspect.best > 0) {
        accuse({Kind::slow_host, {doubtful[i]}, evidence(suspect)});
        slow_hosts[doubtful[i]] = upper_median(speeds_with(doubtful[i]));
      } else if (suspect.last.failed()) {
        accuse_of_failure(doubtful[i], suspect.last, "with one partner after another, ");
      }
    }
    return slow_hosts;
  }

  /// A link is to blame if it is slower than both of its hosts explain.
  void check_links(const std::map<std::size_t, double>& slow_hosts) {
    std::vector<Trial> pairs;
    for (const Hosts hosts = working(); const std::size_t a : hosts) {
      for (const std::size_t b : hosts) {
        if (a < b) pairs.push_back(pair_of(a, b));
      }
    }
    std::vector<Trial> left_out = pairs;
    std::erase_if(left_out, [&](const Trial& pair) { return report_.find(pair) != nullptr; });
    (void)examiner_.run(left_out);

    std::vector<Suspect> suspects;
    for (const Trial& pair : pairs) {
      const Outcome* outcome = report_.find(pair);
      double expected = usual_pair_;
      bool has_slow_host = false;
      for (const std::size_t host : pair.hosts) {
        if (!slow_hosts.contains(host)) continue;
        expected = std::min(expected, slow_hosts.at(host));
        has_slow_host = true;
      }
      if (outcome == nullptr || !examiner_.is_slow(outcome->figure(), expected, Metric::pair)) continue;
      // A slow host is below the floor with every partner.
      if (has_slow_host && !outcome->failed() && outcome->figure() >= report_.standards.least_share * expected)
        continue;
      suspects.push_back({{pair}, 0, expected, healthy_pair_, {}, *outcome, outcome->figure()});
    }
    examiner_.measure_again(suspects);
    for (const Suspect& suspect : suspects) {
      if (suspect.cleared || examiner_.has_lost_host(suspect.trials[0])) continue;
      const Kind failure = suspect.last.fault == Fault::wrong_result ? Kind::wrong_result : Kind::broken_link;
      accuse(suspect.best > 0 ? Finding{Kind::slow_link, suspect.trials[0].hosts, evidence(suspect)}
                              : Finding{failure, suspect.trials[0].hosts, suspect.last.detail});
    }
  }

  /// On the hosts that a user would keep, since one slow host sets the pace of all. If those are too few, on all that
  /// can reach each other.
  void check_job() {
    Hosts hosts = working();
    const Hosts excluded = report_.to_exclude();
    const auto is_excluded = [&](std::size_t host) { return std::ranges::binary_search(excluded, host); };
    const bool all_connect = std::ranges::none_of(
        report_.findings, [](const Finding& one) { return one.hosts.size() == 2 && one.kind != Kind::slow_link; });
    if (!all_connect || std::ssize(hosts) - std::ranges::count_if(hosts, is_excluded) >= 2)
      std::erase_if(hosts, is_excluded);
    if (hosts.size() < 2) return;
    cluster_.show_progress(cat("testing ", counted(hosts.size(), "host"), " together"));
    const Trial job{Test::job, hosts};
    const auto outcomes = examiner_.run({job});
    if (outcomes.empty()) return check_job();  // A host has been lost.
    const Outcome& outcome = outcomes.at(job);
    report_.job = job;
    if (!examiner_.is_slow(outcome.figure(), 0, Metric::job)) return;
    std::vector<Suspect> suspects{{.trials = {job}, .last = outcome, .best = outcome.figure()}};
    examiner_.measure_again(suspects);
    const Suspect& suspect = suspects[0];
    if (suspect.cleared || examiner_.has_lost_host(job)) return;
    accuse(suspect.best > 0 ? Finding{Kind::slow_job, {}, evidence(suspect)}
                            : Finding{kind_of(suspect.last.fault), {}, suspect.last.detail});
  }

  /// A later success excuses a hang or an error, but never a wrong result. Several of those with one host are its own.
  void account_for_failures() {
    std::map<std::size_t, int> wrong_pairs;
    for (const auto& [trial, outcome] : examiner_.failures()) {
      if (trial.test != Test::pair || outcome.fault != Fault::wrong_result) continue;
      if (!std::ranges::all_of(trial.hosts, [&](std::size_t host) { return works(host); })) continue;
      for (const std::size_t host : trial.hosts) ++wrong_pairs[host];
    }
    for (const auto& [host, count] : wrong_pairs) {
      if (count > 1)
        accuse_of_failure(host, {Fault::wrong_result, cat("sums were wrong with ", count, " of its partners")}, "");
    }
    for (const auto& [trial, outcome] : examiner_.failures()) {
      const Hosts blamed = trial.test == Test::job ? Hosts() : trial.hosts;
      const auto explains = [&](const Finding& one) { return one.hosts == blamed && one.kind <= Kind::broken_link; };
      if (!std::ranges::all_of(blamed, [&](std::size_t host) { return works(host); }) ||
          std::ranges::any_of(report_.findings, explains)) {
        continue;
      }
      const Finding once{kind_of(outcome.fault), blamed, cat(outcome.detail, ", but not when it was tried again")};
      outcome.fault == Fault::wrong_result ? accuse(once) : report_.notes.push_back(report_.describe(once));
    }
    for (std::size_t host = 0; host < hosts_.size(); ++host) {
      const Host& one = hosts_[host];
      if (one.state.failed()) accuse({kind_of(one.state.fault), {host}, one.state.detail});
      if (one.gpus && one.devices < one.visible)
        report_.notes.push_back(cat(one.name, ": only ", one.devices, " of its ", one.visible, " GPUs were tested"));
    }
  }

  /// Peers cannot show that all are slow. Published figures differ by a third, so only half of one is too little.
  void compare_with_published() {
    const bool alike =
        report_.standards.bytes >= published_bytes && std::ranges::all_of(working(), [&](std::size_t host) {
          return hosts_[host].gpus && hosts_[host].devices == published_gpus;
        });
    for (const Published& theirs : published_for(report_.standards.instance_type)) {
      const auto ours = report_.usual.find(theirs.metric);
      if (ours == report_.usual.end()) continue;
      report_.comparisons.push_back({theirs, ours->second, alike});
      if (alike && ours->second < theirs.figure / 2)
        accuse({Kind::slow_job, {}, report_.describe(report_.comparisons.back())});
    }
    for (std::size_t m = 0; m < metrics.size(); ++m) {
      const auto metric = static_cast<Metric>(m);
      const bool measured = metric == Metric::job ? report_.job.has_value() : report_.usual.contains(metric);
      if (report_.standards.floor(metric) > 0 && !measured && report_.ok())
        accuse(
            {Kind::error, {}, cat("the floor for ", metrics[m].key, " cannot be checked on so few hosts or devices")});
    }
  }

  Cluster& cluster_;
  const std::vector<Host>& hosts_;
  Report report_;
  Examiner examiner_;
  std::set<std::size_t> broken_;
  std::set<std::size_t> slow_inside_;
  double usual_pair_ = 0;
  std::vector<Trial> healthy_pair_;  // One, if any pair has worked.
};

}  // namespace

Report diagnose(Cluster& cluster, const Standards& standards) {
  const double start = now();
  Report report = Diagnosis(cluster, standards).run();
  report.seconds = now() - start;
  return report;
}

}  // namespace bench::cluster
