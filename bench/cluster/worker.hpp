/// @file
/// The one part of cluster_check that is compiled for the backends, and touches devices.
#pragma once

#include "messages.hpp"

#include <map>
#include <string>
#include <vector>

namespace bench::cluster {

struct Worker {
  std::string backend;
  int device;  ///< Among those that its task sees.
  std::string interface;
};

std::vector<Candidate> backends();

/// It does not start CUDA.
void add_library_versions(std::map<std::string, std::string>& versions);

/// Makes this process the rank `order.first_rank`, for the time of one trial.
Reply carry_out(const Order& order, const Worker& worker);

}  // namespace bench::cluster
