/// @file
/// Runs trials in as few rounds as it can, keeps the best of each, measures suspects again, and notes accusations.
#pragma once

#include "report.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace bench::cluster {

using Kind = Finding::Kind;
using Hosts = std::vector<std::size_t>;

inline Kind kind_of(Fault fault) {
  switch (fault) {
    case Fault::missing: return Kind::missing;
    case Fault::hang: return Kind::hang;
    case Fault::wrong_result: return Kind::wrong_result;
    default: return Kind::error;
  }
}

/// The `k`-th largest, from 0.
inline double from_top(std::vector<double> values, std::size_t k) {
  std::sort(values.rbegin(), values.rend());
  return values.at(k);
}

/// Of two in the middle it is the faster, so that one of two hosts can be told slow.
inline double upper_median(const std::vector<double>& values) { return from_top(values, (values.size() - 1) / 2); }

/// A figure that was too low, or a trial that failed.
struct Suspect {
  std::vector<Trial> trials;  ///< Taken in turn. One good result clears it.
  std::size_t figure = 0;
  double usual = 0;
  std::vector<Trial> peers = {};  ///< Healthy ones, likewise. If they are slow now too, the time is to blame.
  Positions alike = {};           ///< In their outcomes.

  Outcome last = {};
  double best = 0;
  std::size_t tries = 0;
  std::vector<double> of_peers = {};
  bool cleared = false;

  [[nodiscard]] Metric metric() const {
    const auto all = metrics_of(trials[0].test);
    return all[figure % all.size()];
  }
};

class Examiner {
 public:
  Examiner(Cluster& cluster, Report& report) : cluster_(cluster), report_(report) {}

  [[nodiscard]] bool is_slow(double figure, double usual, Metric metric) const {
    return figure <= 0 || figure < std::max(report_.standards.floor(metric), report_.standards.least_share * usual);
  }

  /// Leaves out the trials of hosts that have been lost.
  std::map<Trial, Outcome> run(std::vector<Trial> trials) {
    std::map<Trial, Outcome> outcomes;
    for (;;) {
      std::erase_if(trials, [&](const Trial& trial) { return outcomes.contains(trial) || has_lost_host(trial); });
      if (trials.empty()) return outcomes;
      const std::vector<Trial> round = next_round(trials);
      const std::vector<Outcome> results = cluster_.run_round(round);
      for (std::size_t i = 0; i < round.size(); ++i) {
        if (has_lost_host(round[i])) continue;
        outcomes[round[i]] = results[i];
        keep(round[i], results[i]);
      }
    }
  }

  /// Those that are not `cleared` afterwards are to be accused.
  void measure_again(std::vector<Suspect>& suspects) {
    for (std::size_t attempt = 0;; ++attempt) {
      std::vector<Suspect*> open;
      std::vector<Trial> trials;
      for (Suspect& suspect : suspects) {
        if (suspect.cleared || attempt >= tries_for(suspect)) continue;
        open.push_back(&suspect);
        trials.push_back(suspect.trials[attempt % suspect.trials.size()]);
        if (!suspect.peers.empty()) trials.push_back(suspect.peers[attempt % suspect.peers.size()]);
      }
      if (open.empty()) return;
      if (attempt == 0) cluster_.show_progress(cat("measuring ", counted(open.size(), "suspect figure"), " again"));
      const auto outcomes = run(trials);
      for (Suspect* suspect : open) weigh(*suspect, outcomes, attempt);
    }
  }

  void accuse(Finding finding) { report_.findings.push_back(std::move(finding)); }

  /// A host that fails takes no further part.
  void accuse_of_failure(std::size_t host, const Outcome& outcome, std::string_view where) {
    if (!works(host)) return;
    accuse({kind_of(outcome.fault), {host}, cat(where, outcome.detail)});
    broken_.insert(host);
  }

  [[nodiscard]] bool works(std::size_t host) const {
    return !cluster_.hosts()[host].state.failed() && !broken_.contains(host);
  }

  [[nodiscard]] Hosts working() const {
    Hosts found;
    for (std::size_t host = 0; host < cluster_.hosts().size(); ++host) {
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

  void show_progress(const std::string& line) { cluster_.show_progress(line); }

  /// The first failure of each trial that has had one, whatever came after it.
  [[nodiscard]] const std::map<Trial, Outcome>& failures() const noexcept { return failures_; }

  [[nodiscard]] bool has_lost_host(const Trial& trial) const {
    return std::ranges::any_of(trial.hosts, [&](std::size_t host) { return cluster_.hosts()[host].state.failed(); });
  }

 private:
  /// A failure is believed soon, as a hang costs a timeout. What is measured inside a host is quick, and varies most.
  static std::size_t tries_for(const Suspect& suspect) {
    if (suspect.best == 0) return std::min<std::size_t>(suspect.trials.size(), 2);
    return suspect.trials[0].test <= Test::host ? 9 : 4;
  }

  /// Hosts that share a machine take turns for what is measured inside a host, or they would measure each other.
  [[nodiscard]] std::vector<Trial> next_round(const std::vector<Trial>& trials) const {
    std::vector<Trial> round;
    std::set<std::size_t> busy;
    std::set<std::string> busy_machines;
    for (const Trial& trial : trials) {
      if (std::ranges::any_of(trial.hosts, [&](std::size_t host) { return busy.contains(host); })) continue;
      if (trial.test <= Test::host && !busy_machines.insert(cluster_.hosts()[trial.hosts[0]].machine).second) continue;
      busy.insert(trial.hosts.begin(), trial.hosts.end());
      round.push_back(trial);
    }
    return round;
  }

  void keep(const Trial& trial, const Outcome& outcome) {
    if (outcome.failed()) {
      Outcome& first = failures_.try_emplace(trial, outcome).first->second;
      if (outcome.fault == Fault::wrong_result) first = outcome;
    }
    Outcome& best = report_.outcomes.try_emplace(trial, outcome).first->second;
    if (outcome.failed()) return;
    if (best.failed()) best = outcome;
    for (std::size_t i = 0; i < best.figures.size(); ++i)
      best.figures[i] = std::max(best.figures[i], outcome.figure(i));
  }

  void weigh(Suspect& suspect, const std::map<Trial, Outcome>& outcomes, std::size_t attempt) const {
    ++suspect.tries;
    if (const auto own = outcomes.find(suspect.trials[attempt % suspect.trials.size()]); own != outcomes.end()) {
      suspect.last = own->second;
      suspect.best = std::max(suspect.best, own->second.figure(suspect.figure));
    }
    const auto peer =
        suspect.peers.empty() ? outcomes.end() : outcomes.find(suspect.peers[attempt % suspect.peers.size()]);
    if (peer != outcomes.end() && !peer->second.failed())
      suspect.of_peers.push_back(upper_median(suspect.alike.in(peer->second)));
    // One or two disturbed measurements of a peer excuse nobody.
    const std::size_t count = suspect.of_peers.size();
    if (count >= 3) suspect.usual = std::min(suspect.usual, from_top(suspect.of_peers, count - 3));
    suspect.cleared = !is_slow(suspect.best, suspect.usual, suspect.metric());
  }

  Cluster& cluster_;
  Report& report_;
  std::map<Trial, Outcome> failures_;
  std::set<std::size_t> broken_;
};

}  // namespace bench::cluster
