/// @file
/// Which ranks share a host. Hosts may have different counts, and their ranks need not be neighbours.
#pragma once

#include <accel/detail/control/group_context.hpp>

#include <algorithm>
#include <cstddef>
#include <vector>

namespace accel::detail {

struct HostLayout {
  struct Place {
    std::size_t host;
    std::size_t local_rank;
  };

  std::vector<int> leaders;   ///< The first rank of each host.
  std::vector<Place> places;  ///< By rank.
  std::size_t widest = 0;     ///< The most ranks on one host.

  explicit HostLayout(const GroupContext& group) {
    std::vector<std::size_t> counts;
    for (int rank = 0; rank < group.world().size; ++rank) {
      const auto same_host = [&](int leader) { return group.host(leader).id == group.host(rank).id; };
      const auto host =
          static_cast<std::size_t>(std::find_if(leaders.begin(), leaders.end(), same_host) - leaders.begin());
      if (host == leaders.size()) {
        leaders.push_back(rank);
        counts.push_back(0);
      }
      places.push_back({host, counts[host]++});
      widest = std::max(widest, counts[host]);
    }
  }

  [[nodiscard]] const Place& of(int rank) const { return places[static_cast<std::size_t>(rank)]; }
};

}  // namespace accel::detail
