/// @file
/// Lets a checkpoint hold a checksum in place of frozen weights that the program brings by itself.
#pragma once

#include <accel/detail/checkpoint/contents.hpp>
#include <accel/detail/checkpoint/pieces.hpp>

#include <cstdint>
#include <optional>
#include <utility>

namespace accel::detail {

/// The optional tensor that stands in for `weights`. Make it while they are what the program began with, and the
/// streams are idle. Weights that have changed since then get no checksum, and so are saved: no later start could bring
/// them. It borrows `caller`.
template <Backend B>
StateTensor checksum_tensor(ProcessGroup<B>& group, const StateTensor& weights, bool leaves_out, const Caller& caller) {
  constexpr std::int64_t none = -1;
  const auto checksum = [&group, weights, &caller] { return checksum_of(group, weights, caller); };
  const std::int64_t at_start = leaves_out ? checksum() : none;
  const auto get = [=] { return at_start != none && checksum() == at_start ? at_start : none; };
  const auto check = [&group, checksum, &caller, name = weights.header.name](std::int64_t saved) {
    require(saved == none || !group.any(checksum() != saved, caller), "the checkpoint leaves out the frozen weights ",
            quote(name), ", and this program has other values there than the run had. ",
            "Load the same base weights before resume(), or use another directory. Nothing was changed.");
  };
  return optional_number<std::int64_t>(checksum_name(weights.header.name), none, get, check);
}

}  // namespace accel::detail
