/// @file
/// A cluster as the diagnosis sees it: hosts, and trials that can be run on some of them.
#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace bench::cluster {

enum class Test { devices, host, pair, job };

enum class Metric { memory, arithmetic, all_reduce, all_gather, reduce_scatter, pair, job };

struct MetricName {
  std::string_view key;  ///< In flags and JSON.
  std::string_view words;
  std::string_view unit = "GB/s";
};

inline constexpr std::array<MetricName, 7> metrics{{{"memory", "memory"},
                                                    {"arithmetic", "arithmetic", "GFLOP/s"},
                                                    {"all_reduce", "all_reduce in a host"},
                                                    {"all_gather", "all_gather in a host"},
                                                    {"reduce_scatter", "reduce_scatter in a host"},
                                                    {"pair", "all_reduce of a pair"},
                                                    {"job", "all_reduce of the whole job"}}};

constexpr const MetricName& name_of(Metric metric) { return metrics[static_cast<std::size_t>(metric)]; }

/// An outcome has a figure for each of these. That of Test::devices repeats them for each device.
inline std::vector<Metric> metrics_of(Test test) {
  switch (test) {
    case Test::devices: return {Metric::memory, Metric::arithmetic};
    case Test::host: return {Metric::all_reduce, Metric::all_gather, Metric::reduce_scatter};
    case Test::pair: return {Metric::pair};
    default: return {Metric::job};
  }
}

/// Where the ranks of a trial differ, the last of these counts: a rank that hangs is killed, and others then fail.
enum class Fault { none, missing, error, hang, wrong_result };

struct Outcome {
  Fault fault = Fault::none;
  std::string detail = {};
  std::vector<double> figures = {};

  [[nodiscard]] bool failed() const noexcept { return fault != Fault::none; }
  [[nodiscard]] double figure(std::size_t index = 0) const { return failed() ? 0 : figures.at(index); }

  void add(const Outcome& part) {
    figures.insert(figures.end(), part.figures.begin(), part.figures.end());
    if (part.fault <= fault) return;
    fault = part.fault;
    detail = part.detail;
  }
};

/// Where an outcome has figures that can be compared with each other.
struct Positions {
  std::size_t first = 0;
  std::size_t stride = 1;

  [[nodiscard]] std::vector<double> in(const Outcome& outcome) const {
    std::vector<double> figures;
    for (std::size_t i = first; i < outcome.figures.size(); i += stride) figures.push_back(outcome.figures[i]);
    return figures;
  }
};

struct Trial {
  Test test;
  std::vector<std::size_t> hosts;  ///< Ascending.

  friend auto operator<=>(const Trial&, const Trial&) = default;  // NOLINT(modernize-use-nullptr)
};

struct Host {
  std::string name;
  std::string machine = {};  ///< Equal for hosts that share hardware, as containers do.
  std::string model = {};    ///< Of its devices.
  std::size_t devices = 0;   ///< That are tested.
  std::size_t visible = 0;
  bool gpus = false;
  std::map<std::string, std::string> versions = {};
  std::string idle_efa = {};  ///< Not empty if NCCL has left its EFA devices unused.
  Outcome state = {};         ///< A failure here means that it takes part in no more trials.
};

class Cluster {
 public:
  virtual ~Cluster() = default;

  /// A round may change what is known of them.
  [[nodiscard]] virtual const std::vector<Host>& hosts() const = 0;

  /// Runs the trials at the same time. No host is in two.
  virtual std::vector<Outcome> run_round(const std::vector<Trial>& trials) = 0;

  virtual void show_progress(const std::string& /*line*/) {}
};

}  // namespace bench::cluster
