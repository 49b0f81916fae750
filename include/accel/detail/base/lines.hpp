/// @file
/// Compares two texts of several lines, for a message.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string_view>
#include <vector>

namespace accel::detail {

/// Leaves out empty lines.
inline std::vector<std::string_view> split_lines(std::string_view text) {
  std::vector<std::string_view> lines;
  for (std::size_t begin = 0, end = 0; begin < text.size(); begin = end + 1) {
    end = std::min(text.find('\n', begin), text.size());
    if (end > begin) lines.push_back(text.substr(begin, end - begin));
  }
  return lines;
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
