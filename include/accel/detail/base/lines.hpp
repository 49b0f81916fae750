/// @file
/// Compares two texts of several lines, for a message.
#pragma once

#include <accel/detail/base/parse.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <string_view>
#include <vector>

namespace accel::detail {

/// Leaves out empty lines.
inline std::vector<std::string_view> split_lines(std::string_view text) {
  std::vector<std::string_view> lines = split(text, '\n');
  std::erase(lines, std::string_view());
  return lines;
}

/// Each line that differs, as it is in `first` and in `second`. Lines are paired by place if there are equally many.
inline std::vector<std::array<std::string_view, 2>> different_lines(std::string_view first, std::string_view second) {
  std::vector<std::string_view> before = split_lines(first);
  std::vector<std::string_view> after = split_lines(second);
  if (before.size() != after.size()) {
    std::erase_if(before, [&](std::string_view line) { return std::erase(after, line) > 0; });
  }
  std::vector<std::array<std::string_view, 2>> pairs;
  for (std::size_t i = 0; i < std::max(before.size(), after.size()); ++i) {
    const auto line = [i](const auto& lines) { return i < lines.size() ? lines[i] : "no such setting"; };
    if (line(before) != line(after)) pairs.push_back({line(before), line(after)});
  }
  return pairs;
}

inline std::array<std::string_view, 2> first_different_lines(std::string_view first, std::string_view second) {
  const auto same = std::mismatch(first.begin(), first.end(), second.begin(), second.end()).first - first.begin();
  const std::size_t start = first.substr(0, static_cast<std::size_t>(same)).rfind('\n') + 1;
  const auto line = [start](std::string_view lines) {
    return start == lines.size() ? "nothing more" : lines.substr(start, lines.find('\n', start) - start);
  };
  return {line(first), line(second)};
}

}  // namespace accel::detail
