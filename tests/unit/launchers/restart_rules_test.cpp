#include <accel/detail/launch/restart_messages.hpp>
#include <support/errors.hpp>

#include <doctest/doctest.h>

#include <string>
#include <string_view>

namespace test::restart_rules {

using namespace accel::detail;
using Order = Ruling::Order;

constexpr RestartSettings elastic{.limit = 5, .min_ranks = 1, .wait = 10, .timeout = 100};

/// A letter for each host, of two ranks, says how its part in the second attempt stands:
///   S starting   r running   d done   s stopped   p paused   L lost   F failed   g lost, and it lacks a GPU
///   T told to end by a signal   n a new launcher   ? silent   x refuses connections
Situation situation(std::string_view hosts, double quiet_for = 0, std::string members = "") {
  if (members.empty()) members.assign(hosts.size(), '1');
  const int ranks = 2 * static_cast<int>(std::ranges::count(members, '1'));
  const Attempt attempt{2, 1, 0, 50, ranks, 2 * static_cast<int>(hosts.size()), members};
  Situation now{.heard = {}, .quiet_for = quiet_for};
  for (const char letter : hosts) {
    now.gone.push_back(letter == 'x');
    const auto phase = static_cast<Phase>(std::string_view("nSrdsTpLF").find(letter == 'g' ? 'L' : letter));
    auto& report = now.heard.emplace_back();
    if (letter == '?' || letter == 'x') continue;
    report = {letter == 'n' ? Attempt{} : attempt, phase, 60, letter == 'g' ? 1 : 2, letter == 'g'};
  }
  return now;
}

std::string outcome(const Situation& now, const RestartSettings& settings = elastic) {
  const Ruling ruling = RestartCodec::decode<Ruling>(RestartCodec::encode(RestartRules(settings, now).rule()));
  if (ruling.plan) return cat(ruling.plan->attempt.ranks, " ranks, restart ", ruling.plan->attempt.restarts);
  if (ruling.order == Order::end) return cat("end ", ruling.status, ruling.text.empty() ? "" : ": ", ruling.text);
  return ruling.order == Order::carry_on ? "wait" : ruling.order == Order::pause ? "pause" : "abort";
}

TEST_CASE("a job restarts once every host's ranks have ended, unless it is over") {
  CHECK(outcome(situation("rrr")) == "wait");
  CHECK(outcome(situation("drr")) == "wait");
  CHECK(outcome(situation("LrS")) == "abort");
  CHECK(outcome(situation("LLL")) == "6 ranks, restart 2");
  CHECK(outcome(situation("dLd")) == "6 ranks, restart 2");
  CHECK(outcome(situation("nLL")) == "6 ranks, restart 2");
  CHECK(outcome(situation("ddd")) == "end 0");
  CHECK(outcome(situation("dd?")) == "end 0");
  CHECK(outcome(situation("?dd")) == "wait");  // Rank 0 may not have written its results.
  CHECK(outcome(situation("?sL")) == "end 75");
  CHECK(outcome(situation("pTp")) == "end 75");
  check_mentions(outcome(situation("LT?")), {"end 75", "a signal has asked"});
  check_mentions(outcome(situation("LFL")), {"end 1", "the program itself"});
}

TEST_CASE("a launcher that has only just taken the lead does not mistake another host's pause for the job's end") {
  Situation alone = situation("??s", 0, "011");
  CHECK(outcome(alone) == "end 75");
  alone.has_heard_all = false;
  CHECK(outcome(alone) == "wait");
  Situation together = situation("?ss", 0, "011");
  together.has_heard_all = false;
  CHECK(outcome(together) == "end 75");
}

TEST_CASE("ranks that can never meet are not left to wait for the timeout") {
  CHECK(outcome(situation("?SS")) == "abort");
  CHECK(outcome(situation("?rr")) == "wait");
  CHECK(outcome(situation("nSS")) == "abort");
  Situation rivals = situation("Srr");
  rivals.heard[0].value().attempt.token = "another leader's";
  CHECK(outcome(rivals) == "abort");
  Situation handing_out = situation("Snn");
  handing_out.planned = handing_out.heard[0].value().attempt;
  CHECK(outcome(handing_out) == "wait");
  handing_out.heard[0].value().phase = Phase::lost;  // The others may be starting their ranks at this moment.
  CHECK(outcome(handing_out) == "abort");
}

TEST_CASE("restarts end at the limit, and when three in a row get no further") {
  check_mentions(outcome(situation("LL"), {.limit = 1}), {"end 1", "ACCEL_RESTARTS is 1"});
  Situation stuck = situation("L");
  HostReport& report = stuck.heard[0].value();
  report.attempt.stalls = 2;
  CHECK(outcome(stuck) == "2 ranks, restart 2");
  report.steps = 50;
  check_mentions(outcome(stuck), {"end 1", "3 restarts in a row got no further than 50 steps"});
  report.has_advanced = true;
  CHECK(outcome(stuck) == "2 ranks, restart 2");
}

TEST_CASE("a missing host or GPU is waited for, and then done without if that is allowed") {
  CHECK(outcome(situation("L?L", 9)) == "wait");
  CHECK(outcome(situation("L?L", 11)) == "4 ranks, restart 2");
  Situation just_met = situation("LL?", 11);
  just_met.is_settled = false;
  CHECK(outcome(just_met) == "wait");
  CHECK(outcome(situation("LgL", 9)) == "wait");
  CHECK(outcome(situation("LgL", 11)) == "5 ranks, restart 2");
  check_mentions(outcome(situation("L?L", 11), {.limit = 5, .wait = 10}),
                 {"end 1", "host 1", "needs 6", "ACCEL_MIN_RANKS"});
  CHECK(outcome(situation("L?L", 0, "101")) == "4 ranks, restart 2");
}

TEST_CASE("of two sides of a cut network only one goes on, and the other waits to be taken in") {
  CHECK(outcome(situation("LL??", 11)) == "4 ranks, restart 2");
  CHECK(outcome(situation("??LL", 11)) == "wait");
  CHECK(outcome(situation("L??", 11)) == "wait");
  check_mentions(outcome(situation("??LL", 111)), {"end 1", "cut network"});
  CHECK(outcome(situation("xxL", 11)) == "2 ranks, restart 2");
}

TEST_CASE("a host that returns makes the job pause, which is no restart") {
  CHECK(outcome(situation("nrr", 0, "011")) == "pause");
  CHECK(outcome(situation("nps", 0, "011"), {.limit = 1}) == "6 ranks, restart 1");
}

TEST_CASE("the first attempt needs every host") {
  CHECK(outcome(situation("nn")) == "4 ranks, restart 0");
  CHECK(outcome(situation("nnx", 99)) == "wait");
  check_mentions(outcome(situation("nnx", 101)), {"end 1", "host 2 of 3 did not join"});
  check_mentions(outcome(situation("n"), {.min_ranks = 3}), {"end 1", "ACCEL_MIN_RANKS is 3"});
}

}  // namespace test::restart_rules
