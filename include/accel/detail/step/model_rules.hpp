/// @file
/// What a list of parameters and units must satisfy, and what follows from it: which parameters are tied, and which
/// unit each is in. Pure host code, run once.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/base/sort.hpp>
#include <accel/train/parameter.hpp>
#include <accel/train/shard.hpp>
#include <accel/train/unit.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace accel::detail {

inline constexpr std::size_t no_unit = SIZE_MAX;

constexpr std::string_view name_of(Sharding level) noexcept {
  constexpr std::array<std::string_view, 4> names{"none", "optimizer", "gradients", "weights"};
  return names[static_cast<std::size_t>(level)];
}

/// For each parameter, the first that it is tied to, or itself.
inline std::vector<std::size_t> find_ties(const std::vector<Parameter>& parameters) {
  std::vector<std::size_t> first(parameters.size());
  const auto tie = [&](std::size_t later, std::size_t earlier, const char* how) {
    const Parameter& a = parameters[first[later] = first[earlier]];
    const Parameter& b = parameters[later];
    require(element_count(a) == element_count(b) && a.data.type == b.data.type && a.frozen == b.frozen &&
                a.grad.address == b.grad.address && a.working_copy.address == b.working_copy.address &&
                a.working_type == b.working_type && a.weight_decay == b.weight_decay && a.lr_scale == b.lr_scale &&
                a.strides == b.strides,
            describe_tensor(a), " and ", describe_tensor(b), how, ", but they differ in size, strides, type, grad, ",
            "working_copy, frozen, weight_decay or lr_scale. Describe tied parameters alike.");
  };
  std::vector<std::array<std::uintptr_t, 2>> by_address;
  for (std::size_t p = 0; p < parameters.size(); ++p) {
    const Parameter& one = parameters[p];
    first[p] = p;
    require(!one.tied_to || (*one.tied_to < p && one.working_type), quote(one.name), " is tied_to parameter ",
            one.tied_to.value_or(0), ". That must be an earlier one, and both need a working_type. ",
            "Parameters with memory of their own are tied by their address.");
    if (one.tied_to) tie(p, *one.tied_to, " are tied");
    const void* address = one.data ? one.data.address : one.grad.address;
    if (address != nullptr && element_count(one) > 0) {
      by_address.push_back({reinterpret_cast<std::uintptr_t>(address), p});
    }
  }
  sort(by_address);
  for (std::size_t i = 1; i < by_address.size(); ++i) {
    if (by_address[i][0] == by_address[i - 1][0])
      tie(by_address[i][1], by_address[i - 1][1], " have one address, so they are tied");
  }
  return first;
}

/// For each parameter, its unit, or `no_unit` unless it and all that are tied to it are in the same one alone.
inline std::vector<std::size_t> find_units(const std::vector<Unit>& units, const std::vector<std::size_t>& tied_to) {
  std::vector<std::size_t> unit_of(tied_to.size(), no_unit);
  std::vector<bool> listed(tied_to.size());
  for (std::size_t u = 0; u < units.size(); ++u) {
    for (const std::size_t p : units[u].parameters) {
      require(p < tied_to.size(), "the unit ", quote(units[u].name), " has parameter ", p,
              ". They are numbered from 0 to ", tied_to.size() - 1, '.');
      unit_of[p] = listed[p] && unit_of[p] != u ? no_unit : u;
      listed[p] = true;
    }
  }
  for (std::size_t p = 0; p < tied_to.size(); ++p) {
    if (unit_of[p] != unit_of[tied_to[p]]) unit_of[tied_to[p]] = no_unit;
  }
  for (std::size_t p = 0; p < tied_to.size(); ++p) unit_of[p] = unit_of[tied_to[p]];
  return unit_of;
}

/// Throws unless accel holds all that it is to shard at this level.
inline void require_held(const std::vector<Parameter>& parameters, const std::vector<std::size_t>& unit_of,
                         Sharding level) {
  bool has_units = false;
  for (std::size_t p = 0; p < parameters.size(); ++p) {
    const Parameter& one = parameters[p];
    require_dense(one);
    require(!one.working_type || (!one.data && !one.working_copy), quote(one.name), " has a working_type, so accel ",
            "holds its weights, but it also has data or a working_copy. Give one or the other.");
    require(!one.working_type || is_trainable(*one.working_type), "the working_type of ", quote(one.name),
            " is not f32, f16 or bf16.");
    require(!one.initial || (one.working_type && !one.tied_to), quote(one.name), " has `initial`, which is for ",
            "weights that accel holds, and for the first of tied ones. Give it a working_type, or leave that out.");
    if (unit_of[p] == no_unit) continue;
    has_units = true;
    require(level < Sharding::gradients || one.frozen || !one.grad, quote(one.name),
            " has its own grad, which cannot be sharded. Leave that out, or take the parameter out of its unit.");
    require(level < Sharding::weights || one.working_type, quote(one.name), " has its own data, which cannot be ",
            "sharded. Give a working_type instead, or take the parameter out of its unit.");
  }
  require(level < Sharding::gradients || has_units, "sharding ", name_of(level), " needs `units`, and no parameter ",
          "is in exactly one. List each layer's parameters as a unit, and ask for it with use().");
}

}  // namespace accel::detail
