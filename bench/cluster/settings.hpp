/// @file
/// cluster_check's flags. Task 0's count for all, but for the timeout of the first meeting and the devices of a task.
#pragma once

#include "cluster.hpp"

#include <array>
#include <cstddef>
#include <optional>
#include <string>

namespace bench::cluster {

/// What counts as slow, and what is measured.
struct Standards {
  double least_share = 0.7;  ///< Of the peers' figure.
  std::array<double, metrics.size()> floors = {};
  std::string instance_type = {};
  std::size_t bytes = 0;
  double seconds = 0;

  [[nodiscard]] double floor(Metric metric) const { return floors[static_cast<std::size_t>(metric)]; }
};

struct Settings {
  int devices_per_task = 0;
  double timeout = 60;
  bool verbose = false;
  std::optional<double> least_share;
  std::optional<std::size_t> bytes;
  std::optional<double> seconds;
  std::array<double, metrics.size()> floors = {};
  std::optional<std::string> instance_type;
  std::string folder = "out/cluster_check";
  std::string json;
  std::string exclude;
  std::string html;

  /// The defaults depend on the hosts.
  [[nodiscard]] Standards standards_for(const std::vector<Host>& hosts) const;
};

/// Nothing if it has printed the help instead.
std::optional<Settings> parse_settings(int argc, char** argv);

}  // namespace bench::cluster
