/// @file
/// What a check has found, and the four forms in which it is told.
#pragma once

#include "../common/internals.hpp"
#include "cluster.hpp"
#include "published.hpp"
#include "settings.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace bench::cluster {

struct Finding {
  /// The worst come first.
  enum class Kind {
    missing,
    hang,
    wrong_result,
    error,
    broken_link,
    tcp_fallback,
    slow_host,
    slow_device,
    slow_link,
    slow_job
  };

  Kind kind;
  std::vector<std::size_t> hosts;  ///< One, the two ends of a link, or none if no part is to blame.
  std::string evidence;
  std::optional<std::size_t> device = {};

  struct Words {
    std::string_view name;
    std::string_view verb;
    bool is_failure = true;
  };

  [[nodiscard]] Words words() const {
    switch (kind) {
      case Kind::missing: return {"missing", "is missing"};
      case Kind::hang: return {"hang", "hangs"};
      case Kind::wrong_result: return {"wrong_result", "gives wrong results"};
      case Kind::error: return {"error", "fails"};
      case Kind::broken_link: return {"broken_link", "is broken"};
      case Kind::tcp_fallback: return {"tcp_fallback", "does not use EFA", false};
      case Kind::slow_host: return {"slow_host", "is slow", false};
      case Kind::slow_device: return {"slow_device", "is slow", false};
      case Kind::slow_link: return {"slow_link", "is slow", false};
      default: return {"slow_job", "is slow", false};
    }
  }

  [[nodiscard]] std::string_view kind_name() const { return words().name; }
  [[nodiscard]] bool is_failure() const { return words().is_failure; }
};

struct Comparison {
  Published theirs;
  double ours;
  bool judged;  ///< Only a figure that was measured as theirs was.
};

struct Report {
  Standards standards;
  std::vector<Host> hosts;
  std::map<Trial, Outcome> outcomes = {};  ///< The best of each trial.
  std::map<Metric, double> usual = {};     ///< The figure of a healthy part.
  std::optional<Trial> job = {};           ///< The last such trial, which has no host to exclude if it could be helped.
  std::vector<Finding> findings = {};
  std::vector<std::string> notes = {};  ///< These do not fail the check.
  std::vector<Comparison> comparisons = {};
  double seconds = 0;

  [[nodiscard]] bool ok() const noexcept { return findings.empty(); }

  [[nodiscard]] const Outcome* find(const Trial& trial) const {
    const auto found = outcomes.find(trial);
    return found != outcomes.end() ? &found->second : nullptr;
  }

  [[nodiscard]] bool accuses(std::size_t host) const {
    return std::ranges::any_of(findings, [host](const Finding& one) { return one.hosts == std::vector{host}; });
  }

  /// Each host that is accused, and one end of each slow link. A failed link costs both, as either may be the cause.
  [[nodiscard]] std::vector<std::size_t> to_exclude() const;

  [[nodiscard]] std::vector<std::string> names(const std::vector<std::size_t>& indices) const;
  [[nodiscard]] std::string describe(const Finding& finding) const;
  [[nodiscard]] std::string describe(const Comparison& comparison) const;

  template <class T>
  [[nodiscard]] std::vector<std::string> describe(const std::vector<T>& items) const {
    std::vector<std::string> lines;
    lines.reserve(items.size());
    for (const T& item : items) lines.push_back(describe(item));
    return lines;
  }

  [[nodiscard]] std::string headline() const;
  [[nodiscard]] std::string usual_figures() const;

  /// For each thing that is not the same on all hosts, the hosts that have each value.
  using Differences = std::map<std::string, std::map<std::string, std::vector<std::size_t>>>;
  [[nodiscard]] Differences differences() const;
};

inline Trial pair_of(std::size_t a, std::size_t b) { return {Test::pair, {std::min(a, b), std::max(a, b)}}; }

/// Three digits, or the whole number.
inline std::string rounded(double value) {
  std::array<char, 32> text{};
  (void)std::snprintf(text.data(), text.size(), value < 999 ? "%.3g" : "%.0f", value);
  return text.data();
}

inline std::string with_unit(double value, Metric metric) { return cat(rounded(value), ' ', name_of(metric).unit); }

Report diagnose(Cluster& cluster, const Standards& standards);

std::string verdict_of(const Report& report);
std::string json_of(const Report& report);
std::string exclude_list_of(const Report& report);
std::string page_of(const Report& report);

}  // namespace bench::cluster
