// cluster_check's reasoning, on made-up clusters whose measurements are noisy and take no time.
#include <cluster/report.hpp>

#include <doctest/doctest.h>
#include <nlohmann/json.hpp>

#include <functional>
#include <random>
#include <set>

namespace {

using namespace bench::cluster;
using bench::cat;
using Names = std::vector<std::string>;

/// Hosts h0, h1 and so on, with 8 GPUs each. A healthy figure is 100, and a twentieth of all measurements are
/// disturbed.
struct MadeUp final : Cluster {
  std::vector<Host> all;
  std::function<double(const Trial&, std::size_t figure)> speed = [](const Trial&, std::size_t) { return 1.0; };
  std::function<Fault(const Trial&)> fault = [](const Trial&) { return Fault::none; };
  Standards standards{.least_share = 0.8, .bytes = published_bytes};
  std::vector<std::vector<Trial>> rounds;
  double disturbed = 0.05;
  std::mt19937 random;

  explicit MadeUp(std::size_t count, unsigned seed = 0) : random(seed) {
    for (std::size_t i = 0; i < count; ++i)
      all.push_back({cat('h', i), cat('m', i), "A100", 8, 8, true, {{"NCCL", "2"}}});
  }

  [[nodiscard]] const std::vector<Host>& hosts() const override { return all; }

  std::vector<Outcome> run_round(const std::vector<Trial>& trials) override {
    rounds.push_back(trials);
    std::set<std::size_t> busy;
    std::vector<Outcome> outcomes;
    std::uniform_real_distribution<double> unit;
    for (const Trial& trial : trials) {
      for (const std::size_t host : trial.hosts) REQUIRE((busy.insert(host).second && !all[host].state.failed()));
      Outcome& outcome = outcomes.emplace_back(Outcome{fault(trial), "why"});
      const std::size_t figures = metrics_of(trial.test).size() * (trial.test == Test::devices ? 8 : 1);
      for (std::size_t i = 0; i < figures; ++i)
        outcome.figures.push_back(speed(trial, i) * (96 + 8 * unit(random)) * (unit(random) < disturbed ? 0.3 : 1));
    }
    return outcomes;
  }

  Report report() { return diagnose(*this, standards); }

  /// Such as "slow_link h1 h2".
  Names findings() {
    const Report found = report();
    Names names;
    for (const Finding& finding : found.findings) {
      names.emplace_back(finding.kind_name());
      for (const std::string& name : found.names(finding.hosts)) names.back() += ' ' + name;
      if (finding.device) names.back() += cat(':', *finding.device);
    }
    return names;
  }

  [[nodiscard]] long rounds_with(const std::function<bool(const Trial&)>& holds) const {
    return std::ranges::count_if(rounds, [&](const auto& round) { return std::ranges::any_of(round, holds); });
  }
};

bool has(const Trial& trial, std::size_t host) { return std::ranges::count(trial.hosts, host) != 0; }
bool is_pair(const Trial& trial) { return trial.test == Test::pair; }

}  // namespace

TEST_CASE("every pair meets once, in N - 1 rounds, or in N if that is odd") {
  for (const long hosts : {1, 2, 3, 4, 7, 16, 64}) {
    MadeUp cluster(static_cast<std::size_t>(hosts));
    cluster.disturbed = 0;
    const Report report = cluster.report();
    CHECK(report.ok());
    CHECK(cluster.rounds_with(is_pair) == (hosts == 1 ? 0 : hosts - 1 + hosts % 2));
    CHECK(std::ranges::count_if(report.outcomes, [](const auto& one) { return is_pair(one.first); }) ==
          hosts * (hosts - 1) / 2);
  }
}

TEST_CASE("a slow host, a slow link and both are named exactly, and disturbed measurements accuse nobody") {
  for (unsigned seed = 0; seed < 104; ++seed) {
    const std::size_t hosts = 4 + seed % 13;
    const bool slow_host = seed % 4 >= 2;
    const bool slow_link = seed % 2 == 1;
    const std::size_t host = seed / 4 % hosts;
    const Trial link = pair_of((host + 1) % hosts, (host + 3) % hosts);
    MadeUp cluster(hosts, seed);
    cluster.speed = [&](const Trial& trial, std::size_t) {
      return (slow_host && is_pair(trial) && has(trial, host)) || (slow_link && trial == link) ? 0.5 : 1;
    };
    Names expected;
    if (slow_host) expected.push_back(cat("slow_host h", host));
    if (slow_link) expected.push_back(cat("slow_link h", link.hosts[0], " h", link.hosts[1]));
    CAPTURE(seed);
    CHECK(cluster.findings() == expected);
  }
}

TEST_CASE("a slow host's link is named too if it is slower still") {
  MadeUp cluster(8);
  cluster.speed = [](const Trial& t, std::size_t) {
    return t == pair_of(2, 5) ? 0.1 : is_pair(t) && has(t, 2) ? 0.5 : 1;
  };
  CHECK(cluster.findings() == Names{"slow_host h2", "slow_link h2 h5"});
  CHECK(exclude_list_of(cluster.report()) == "h2\n");
}

TEST_CASE("one slow device is told from a slow host, and from slow collectives inside a host") {
  MadeUp cluster(6);
  cluster.speed = [](const Trial& trial, std::size_t figure) {
    if (trial.test == Test::devices) return (has(trial, 1) && figure == 2 * 5 + 1) || has(trial, 3) ? 0.6 : 1;
    return trial.test == Test::host && (has(trial, 1) || has(trial, 4)) ? 0.6 : 1;
  };
  CHECK(cluster.findings() == Names{"slow_host h3", "slow_host h4", "slow_device h1:5"});
  const Report report = cluster.report();
  CHECK(report.job->hosts == std::vector<std::size_t>{0, 2, 5});
  CHECK(nlohmann::json::parse(json_of(report))["slow_devices"].dump() == R"([{"device":5,"host":"h1"}])");

  MadeUp alone(1);
  alone.speed = [](const Trial& trial, std::size_t figure) {
    return trial.test == Test::devices && figure == 4 ? 0.6 : 1;
  };
  CHECK(alone.findings() == Names{"slow_device h0:2"});
}

TEST_CASE("a device is compared only with its own model, and a missing GPU is named") {
  MadeUp cluster(5);
  cluster.all[1].model = "V100";
  cluster.all[2].devices = 7;
  cluster.all[3].gpus = false;
  cluster.speed = [](const Trial& trial, std::size_t) { return trial.test <= Test::host && has(trial, 1) ? 0.4 : 1; };
  CHECK(cluster.findings() == Names{"error h2", "error h3"});
}

TEST_CASE("a host that fails with every partner is named, and costs few timeouts") {
  for (const std::size_t hosts : {3U, 4U, 32U}) {
    for (const auto& [fault, name] : {std::pair{Fault::hang, "hang h1"}, {Fault::wrong_result, "wrong_result h1"}}) {
      MadeUp cluster(hosts);
      const auto strikes = [](const Trial& trial) { return trial.test >= Test::pair && has(trial, 1); };
      cluster.fault = [&, fault = fault](const Trial& trial) { return strikes(trial) ? fault : Fault::none; };
      CHECK(cluster.findings() == Names{name});
      CHECK(cluster.rounds_with(strikes) <= 5);
    }
  }
}

TEST_CASE("a healthy host that meets three broken ones in a row is cleared, and its other pairs are measured") {
  MadeUp cluster(16);
  std::set<std::size_t> broken;
  cluster.disturbed = 0;
  (void)cluster.report();
  for (const auto& round : cluster.rounds) {
    for (const Trial& trial : round) {
      if (is_pair(trial) && trial.hosts[1] == 15 && broken.size() < 3) broken.insert(trial.hosts[0]);
    }
  }
  cluster.fault = [&](const Trial& trial) {
    return is_pair(trial) && broken.contains(trial.hosts[0]) + broken.contains(trial.hosts[1]) > 0 ? Fault::hang
                                                                                                   : Fault::none;
  };
  const Report report = cluster.report();
  CHECK(report.to_exclude() == std::vector(broken.begin(), broken.end()));
  CHECK(report.find(pair_of(14, 15)) != nullptr);
}

TEST_CASE("a host that is at fault only at times is named, and its partners are not") {
  int hanging = 0;
  int slow = 0;
  for (unsigned seed = 0; seed < 20; ++seed) {
    MadeUp cluster(32, seed);
    cluster.disturbed = 0.01;
    const auto strikes = [&](const Trial& trial) {
      return is_pair(trial) && has(trial, 3) && cluster.random() % 2 == 0;
    };
    cluster.speed = [&](const Trial& trial, std::size_t) { return strikes(trial) ? 0.5 : 1; };
    slow += cluster.findings() == Names{"slow_host h3"} ? 1 : 0;
    cluster.fault = [&](const Trial& trial) { return strikes(trial) ? Fault::hang : Fault::none; };
    cluster.speed = [](const Trial&, std::size_t) { return 1.0; };
    hanging += cluster.findings() == Names{"hang h3"} ? 1 : 0;
  }
  CHECK(hanging == 20);
  CHECK(slow >= 19);
}

TEST_CASE("half of the hosts can be slow, and one fault gives one finding") {
  MadeUp cluster(8);
  cluster.speed = [](const Trial& trial, std::size_t figure) {
    if (trial.test == Test::devices) return has(trial, 0) && figure == 0 ? 0.5 : 1;
    return trial.hosts[0] < 4 && (is_pair(trial) || has(trial, 1)) ? 0.1 : 1;
  };
  CHECK(cluster.findings() == Names{"slow_host h1", "slow_host h2", "slow_host h3", "slow_device h0:0"});
}

TEST_CASE("a network whose far pairs are all slower is not measured again pair by pair") {
  MadeUp cluster(64);
  cluster.speed = [](const Trial& t, std::size_t) {
    return is_pair(t) && t.hosts[0] / 32 != t.hosts[1] / 32 ? 0.6 : 1;
  };
  CHECK(!cluster.report().ok());
  CHECK(cluster.rounds_with(is_pair) < 2 * 63);
}

TEST_CASE("a broken link is named, and the job is tested without its ends") {
  MadeUp cluster(4);
  cluster.fault = [](const Trial& trial) { return has(trial, 0) && has(trial, 2) ? Fault::hang : Fault::none; };
  CHECK(cluster.findings() == Names{"broken_link h0 h2"});
  CHECK(exclude_list_of(cluster.report()) == "h0,h2\n");
}

TEST_CASE("a hang that does not come back is a note, but one wrong sum fails the check") {
  for (const Trial& struck :
       {Trial{Test::devices, {1}}, Trial{Test::host, {1}}, pair_of(1, 2), Trial{Test::job, {0, 1, 2, 3}}}) {
    for (const Fault fault : {Fault::hang, Fault::wrong_result}) {
      MadeUp cluster(4);
      bool once = true;
      cluster.fault = [&](const Trial& trial) {
        return trial == struck && std::exchange(once, false) ? fault : Fault::none;
      };
      const Report report = cluster.report();
      CHECK(report.findings.size() == (fault == Fault::hang ? 0 : 1));
      CHECK(report.notes.size() == (fault == Fault::hang ? 1 : 0));
    }
  }
}

TEST_CASE("a floor names what the peers cannot, and one that nothing was measured for is not passed") {
  MadeUp cluster(3);
  cluster.standards.floors[static_cast<std::size_t>(Metric::job)] = 90;
  CHECK(cluster.findings().empty());
  cluster.standards.floors[static_cast<std::size_t>(Metric::job)] = 110;
  CHECK(cluster.findings() == Names{"slow_job"});
  cluster.standards.floors = {};
  cluster.standards.floors[static_cast<std::size_t>(Metric::pair)] = 110;
  CHECK(cluster.findings() == Names{"slow_host h0", "slow_host h1", "slow_host h2"});
  cluster.all.resize(1);
  CHECK(cluster.findings() == Names{"error"});
}

TEST_CASE("hosts that are under the floor explain their links, also those that were disturbed once") {
  MadeUp cluster(16);
  cluster.standards.floors[static_cast<std::size_t>(Metric::pair)] = 110;
  const Names findings = cluster.findings();
  CHECK(findings.size() == 16);
  for (const std::string& finding : findings) CHECK(finding.starts_with("slow_host"));
}

TEST_CASE("others' figures fail a cluster at under half of them, if it is like theirs") {
  MadeUp cluster(2);
  cluster.disturbed = 0;
  cluster.all[0].versions["machine"] = "p5.48xlarge";
  cluster.standards = Settings().standards_for(cluster.all);
  CHECK(cluster.findings() == Names{"slow_host h0", "slow_host h1", "slow_job"});
  cluster.standards.instance_type = "ml.p4de.24xlarge";
  CHECK(verdict_of(cluster.report()).find("others have measured 76.8 on p4de (aws-samples") != std::string::npos);
  CHECK(cluster.findings().empty());
  cluster.standards = {.instance_type = "p5", .bytes = 1 << 20};
  CHECK(cluster.findings().empty());
  cluster.all.resize(1);
  cluster.all[0].visible = cluster.all[0].devices = 7;
  CHECK(cluster.findings() == Names{"error h0"});
}

TEST_CASE("idle EFA devices fail the check, and versions that differ are only listed") {
  MadeUp cluster(3);
  cluster.all[2].versions = {{"NCCL", "3"}, {"FI_PROVIDER", "tcp"}};
  const auto json = nlohmann::json::parse(json_of(cluster.report()));
  CHECK(json["ok"] == true);
  CHECK(json["versions_that_differ"].dump() ==
        R"({"FI_PROVIDER":{"none":["h0","h1"],"tcp":["h2"]},"NCCL":{"2":["h0","h1"],"3":["h2"]}})");
  cluster.all[1].idle_efa = "it uses TCP";
  CHECK(cluster.findings() == Names{"tcp_fallback h1"});
}

TEST_CASE("the heat map has room for EC2's host names") {
  MadeUp cluster(2);
  cluster.all[0].name = "ip-172-31-100-200.ap-southeast-2.compute.internal";
  const std::string page = page_of(cluster.report());
  const std::string label = "<text x='";
  CHECK(std::stoul(page.substr(page.find(label) + label.size())) >= 8 * cluster.all[0].name.size());
}

TEST_CASE("host names stay text in the JSON, the page and the exclude list") {
  MadeUp cluster(6);
  const Names odd{"<script>a('&\")</script>", "n[1-9],gpu", "caf\xE9"};
  for (std::size_t i = 0; i < odd.size(); ++i) cluster.all[i].name = cluster.all[i].versions["kernel"] = odd[i];
  cluster.speed = [](const Trial& trial, std::size_t) {
    return trial.test == Test::host && trial.hosts[0] < 4 ? 0.5 : 1;
  };
  cluster.standards.floors[static_cast<std::size_t>(Metric::all_reduce)] = 80;
  const Report report = cluster.report();
  CHECK(nlohmann::json::parse(json_of(report))["slow_hosts"] == Names{odd[0], odd[1], "caf?", "h3"});
  CHECK(exclude_list_of(report) == "h3\n");
  CHECK(verdict_of(report).find("Left out of the exclude list") != std::string::npos);
  CHECK(page_of(report).find("<script") == std::string::npos);
  CHECK(page_of(report).find("&#60;script&#62;a(&#39;&#38;&#34;)") != std::string::npos);
}
