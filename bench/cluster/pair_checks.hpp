/// @file
/// Measures all pairs of hosts, and puts each slow or failed pair down to a host or to a link.
#pragma once

#include "examiner.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <string>
#include <utility>
#include <vector>

namespace bench::cluster {

/// Round `round` of a tournament in which every two of `count` players meet once. It has count - 1 rounds, or with an
/// odd count one more.
inline std::vector<std::array<std::size_t, 2>> tournament_round(std::size_t count, std::size_t round) {
  const std::size_t circle = count - 1 + count % 2;  // The last of an even count stands still, and the rest rotate.
  std::vector<std::array<std::size_t, 2>> pairs;
  if (circle < count) pairs.push_back({round, circle});
  for (std::size_t i = 1; i <= circle / 2; ++i) pairs.push_back({(round + i) % circle, (round + circle - i) % circle});
  return pairs;
}

class PairChecks {
 public:
  PairChecks(Examiner& examiner, const std::vector<Host>& hosts, Report& report)
      : examiner_(examiner), hosts_(hosts), report_(report) {}

  void run() {
    const Hosts stalled = run_tournament(examiner_.working());
    std::vector<double> speeds;
    std::vector<const Trial*> pairs;
    for (const auto& [trial, outcome] : report_.outcomes) {
      if (trial.test != Test::pair || outcome.failed() || examiner_.has_lost_host(trial)) continue;
      speeds.push_back(outcome.figure());
      pairs.push_back(&trial);
    }
    if (!speeds.empty()) {
      // Not the median: among four hosts, one slow host and one slow link spoil four pairs of the six, and
      // when half of the hosts are slow, so are over three quarters of the pairs.
      usual_pair_ = report_.usual[Metric::pair] = from_top(speeds, std::max<std::size_t>(speeds.size() / 8, 1) - 1);
      healthy_pair_ = {*pairs[static_cast<std::size_t>(std::ranges::find(speeds, usual_pair_) - speeds.begin())]};
    }
    const auto erratic = erratic_hosts();  // Before better results take the place of the first ones.
    check_mostly_slow_hosts(stalled);
    check_failing_hosts();
    for (const auto& [host, pairs] : erratic) check_erratic_host(host, pairs);
    check_links();
  }

 private:
  /// Returns the hosts that failed with three partners. They sit out, or each round would wait for them.
  Hosts run_tournament(const Hosts& players) {
    std::map<std::size_t, int> failures_of;
    const std::size_t rounds = players.size() < 2 ? 0 : players.size() - 1 + players.size() % 2;
    for (std::size_t round = 0; round < rounds; ++round) {
      examiner_.show_progress(cat("testing pairs of hosts, round ", round + 1, " of ", rounds));
      std::vector<Trial> trials;
      for (const auto [a, b] : tournament_round(players.size(), round)) {
        if (std::max(failures_of[players[a]], failures_of[players[b]]) < 3)
          trials.push_back(pair_of(players[a], players[b]));
      }
      for (const auto& [trial, outcome] : examiner_.run(trials)) {
        for (const std::size_t host : trial.hosts) failures_of[host] += outcome.failed() ? 1 : 0;
      }
    }
    Hosts stalled;
    for (const auto& [host, failures] : failures_of) {
      if (failures >= 3) stalled.push_back(host);
    }
    return stalled;
  }

  /// 0 for those that failed.
  [[nodiscard]] std::vector<double> speeds_with(std::size_t host) const {
    std::vector<double> speeds;
    for (std::size_t other = 0; other < hosts_.size(); ++other) {
      const Outcome* outcome = other != host && examiner_.works(other) ? report_.find(pair_of(host, other)) : nullptr;
      if (outcome != nullptr) speeds.push_back(outcome->figure());
    }
    return speeds;
  }

  /// A host is to blame if it is slow with three quarters of its partners, and again with healthy ones.
  void check_mostly_slow_hosts(const Hosts& stalled) {
    Hosts doubtful;
    Hosts healthy;
    for (const std::size_t host : examiner_.working()) {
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
      if (suspect.trials.empty()) return;
      suspects.push_back(suspect);
    }
    examiner_.measure_again(suspects);

    for (std::size_t i = 0; i < suspects.size(); ++i) {
      const Suspect& suspect = suspects[i];
      if (suspect.cleared || !examiner_.works(doubtful[i])) continue;
      if (suspect.best > 0) {
        accuse_of_slowness(doubtful[i], examiner_.evidence(suspect), upper_median(speeds_with(doubtful[i])));
      } else if (suspect.last.failed()) {
        examiner_.accuse_of_failure(doubtful[i], suspect.last, "with one partner after another, ");
      }
    }
  }

  /// A slow device, or a host that is slow inside, is enough to explain slow pairs.
  void accuse_of_slowness(std::size_t host, const std::string& evidence, double speed) {
    if (!report_.accuses(host)) examiner_.accuse({Kind::slow_host, {host}, evidence});
    slow_hosts_[host] = speed;
  }

  /// A host that fails only at times is told by its having failed with several partners. The worst goes first, as its
  /// failures do not count against those partners.
  void check_failing_hosts() {
    for (;;) {
      std::map<std::size_t, std::pair<int, Outcome>> failures;
      for (const auto& [trial, outcome] : examiner_.failures()) {
        if (trial.test != Test::pair || !examiner_.works(trial.hosts[0]) || !examiner_.works(trial.hosts[1])) continue;
        for (const std::size_t host : trial.hosts) {
          ++failures[host].first;
          failures[host].second.add(outcome);
        }
      }
      const auto worst = std::ranges::max_element(failures, {}, [](const auto& one) { return one.second.first; });
      if (worst == failures.end() || worst->second.first < 2) return;
      examiner_.accuse_of_failure(worst->first, worst->second.second,
                                  cat("with ", worst->second.first, " of its partners, "));
    }
  }

  /// The slow pairs of each host that has at least five, and four times the share that the other hosts have.
  [[nodiscard]] std::map<std::size_t, std::vector<Trial>> erratic_hosts() const {
    std::map<std::size_t, std::vector<Trial>> slow;
    double all = 0;
    double all_slow = 0;
    for (const auto& [trial, outcome] : report_.outcomes) {
      if (trial.test != Test::pair || outcome.failed()) continue;
      ++all;
      if (!examiner_.is_slow(outcome.figure(), usual_pair_, Metric::pair)) continue;
      ++all_slow;
      for (const std::size_t host : trial.hosts) slow[host].push_back(trial);
    }
    std::erase_if(slow, [&](const auto& entry) {
      const auto own = static_cast<double>(speeds_with(entry.first).size());
      const auto own_slow = static_cast<double>(entry.second.size());
      return own_slow < 5 || own_slow / own < std::max(0.25, 4 * (all_slow - own_slow) / (all - own));
    });
    return slow;
  }

  /// One good result cannot clear a host that is slow only at times. It is to blame if a quarter of its slow pairs are
  /// slow again.
  void check_erratic_host(std::size_t host, std::vector<Trial> pairs) {
    if (!examiner_.works(host) || slow_hosts_.contains(host)) return;
    const std::size_t slow_at_first = pairs.size();
    pairs.resize(std::min<std::size_t>(pairs.size(), 16));
    std::vector<double> slow;
    for (const auto& [trial, outcome] : examiner_.run(pairs)) {
      if (!outcome.failed() && examiner_.is_slow(outcome.figure(), usual_pair_, Metric::pair))
        slow.push_back(outcome.figure());
    }
    if (4 * slow.size() < pairs.size()) return;
    accuse_of_slowness(host,
                       cat("it was slow with ", slow_at_first, " of its partners, and in ", slow.size(), " of ",
                           pairs.size(), " further tries, at ", with_unit(upper_median(slow), Metric::pair),
                           " where its peers reach ", rounded(usual_pair_)),
                       upper_median(slow));
  }

  /// The floor says nothing about a slow host's links, since that host is under it with every partner.
  [[nodiscard]] bool is_link_slow(const Hosts& ends, double speed, double expected) const {
    if (!slow_hosts_.contains(ends[0]) && !slow_hosts_.contains(ends[1]))
      return examiner_.is_slow(speed, expected, Metric::pair);
    return speed <= 0 || speed < report_.standards.least_share * expected;
  }

  /// A link is to blame if it is slow although its hosts are not, or is slower still than a slow host.
  void check_links() {
    std::vector<Trial> pairs;
    for (const Hosts hosts = examiner_.working(); const std::size_t a : hosts) {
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
      for (const std::size_t host : pair.hosts) {
        if (slow_hosts_.contains(host)) expected = std::min(expected, slow_hosts_.at(host));
      }
      if (outcome == nullptr || !is_link_slow(pair.hosts, outcome->figure(), expected)) continue;
      suspects.push_back({{pair}, 0, expected, healthy_pair_, {}, *outcome, outcome->figure()});
    }
    // More than these are the network's shape and not single links, and measuring them all again could take hours.
    const std::size_t all = suspects.size();
    std::ranges::stable_sort(suspects, {}, &Suspect::best);
    suspects.resize(std::min(all, std::max<std::size_t>(hosts_.size(), 64)));
    if (suspects.size() < all)
      report_.notes.push_back(
          cat(all, " pairs were slow, and only the slowest ", suspects.size(), " were measured again"));
    examiner_.measure_again(suspects);
    check_failing_hosts();
    for (const Suspect& suspect : suspects) {
      const Hosts& ends = suspect.trials[0].hosts;
      if (!is_link_slow(ends, suspect.best, suspect.usual)) continue;
      if (!examiner_.works(ends[0]) || !examiner_.works(ends[1])) continue;
      const Kind failure = suspect.last.fault == Fault::wrong_result ? Kind::wrong_result : Kind::broken_link;
      examiner_.accuse(suspect.best > 0 ? Finding{Kind::slow_link, ends, examiner_.evidence(suspect)}
                                        : Finding{failure, ends, suspect.last.detail});
    }
  }

  Examiner& examiner_;
  const std::vector<Host>& hosts_;
  Report& report_;
  double usual_pair_ = 0;
  std::vector<Trial> healthy_pair_;           // One, if any pair has worked.
  std::map<std::size_t, double> slow_hosts_;  // With the speed to expect of each.
};

}  // namespace bench::cluster
