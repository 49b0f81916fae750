/// @file
/// The collectives, types and reductions, as nccl-tests names and counts them.
#pragma once

#include "../common/internals.hpp"

#include <array>
#include <string_view>

namespace bench {

/// In the order of accel's enumerations.
inline constexpr std::array type_names{"float", "double", "half", "bfloat16", "int32", "int64", "uint8"};
inline constexpr std::array op_names{"sum", "avg", "min", "max", "prod"};

enum class Collective {
  all_reduce,
  all_gather,
  reduce_scatter,
  broadcast,
  reduce,
  alltoall,
  sendrecv,
  gather,
  scatter
};

struct CollectiveTraits {
  std::string_view name;
  bool sends_parts = false;  ///< The send buffer has a part for each rank.
  bool receives_parts = false;
  bool reduces = false;
  bool has_root = false;
  bool only_root_receives = false;
  bool works_in_place = true;

  [[nodiscard]] constexpr bool has_parts() const noexcept { return sends_parts || receives_parts; }
};

inline constexpr std::array<CollectiveTraits, 9> collectives{{
    {.name = "all_reduce", .reduces = true},
    {.name = "all_gather", .receives_parts = true},
    {.name = "reduce_scatter", .sends_parts = true, .reduces = true},
    {.name = "broadcast", .has_root = true},
    {.name = "reduce", .reduces = true, .has_root = true, .only_root_receives = true},
    {.name = "alltoall", .sends_parts = true, .receives_parts = true, .works_in_place = false},
    {.name = "sendrecv", .works_in_place = false},
    {.name = "gather", .receives_parts = true, .has_root = true, .only_root_receives = true},
    {.name = "scatter", .sends_parts = true, .has_root = true},
}};

constexpr const CollectiveTraits& traits_of(Collective collective) {
  return collectives[static_cast<std::size_t>(collective)];
}

/// busbw over algbw: the share of the buffer that crosses each rank's link.
inline double bus_factor(Collective collective, int ranks) {
  const double others = static_cast<double>(ranks - 1) / ranks;
  return collective == Collective::all_reduce ? 2 * others : traits_of(collective).has_parts() ? others : 1;
}

}  // namespace bench
