/// @file
/// Made-up surroundings for discovery, and a way to look at what it refuses.
#pragma once

#include <accel/detail/launchers/launch_info.hpp>

#include <doctest/doctest.h>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace launchers {

using Files = std::map<std::string, std::string>;

/// `variables` is "NAME=value NAME=value". A later value replaces an earlier one.
inline accel::detail::LaunchInputs inputs_from(std::string_view variables, Files files = {}) {
  accel::detail::LaunchInputs made{.env = {}, .read = [files = std::move(files)](const std::string& path) {
                                     return files.contains(path) ? std::optional(files.at(path)) : std::nullopt;
                                   }};
  for (const auto entry : accel::detail::split(variables, ' ')) {
    if (!entry.empty()) made.env.set(entry.substr(0, entry.find('=')), entry.substr(entry.find('=') + 1));
  }
  return made;
}

inline void check_mentions(const std::string& text, std::initializer_list<std::string_view> phrases) {
  for (const std::string_view phrase : phrases) {
    INFO("looking for: ", std::string(phrase), "\nin: ", text);
    CHECK(text.find(phrase) != std::string::npos);
  }
}

/// The message of the accel error that `action` throws.
template <class Action>
std::string refusal(const Action& action) {
  try {
    (void)action();
  } catch (const accel::Error& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

}  // namespace launchers
