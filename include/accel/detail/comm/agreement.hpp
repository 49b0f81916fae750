/// @file
/// Checks at set-up that ranks were given the same settings or model. Costs one small collective when they were.
#pragma once

#include <accel/comm/process_group.hpp>

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <vector>

namespace accel::detail {

inline std::array<std::string_view, 2> first_different_lines(std::string_view first, std::string_view second) {
  const auto same = std::mismatch(first.begin(), first.end(), second.begin(), second.end()).first - first.begin();
  const std::size_t start = first.substr(0, static_cast<std::size_t>(same)).rfind('\n') + 1;
  const auto line = [start](std::string_view lines) {
    return start == lines.size() ? "nothing more" : lines.substr(start, lines.find('\n', start) - start);
  };
  return {line(first), line(second)};
}

/// Throws a MismatchError on all ranks, showing the first line of `text` in which one differs from rank 0.
template <class B>
void require_same(ProcessGroup<B>& group, std::string_view what, std::string_view text, Where where) {
  std::vector<std::uint64_t> hashes(static_cast<std::size_t>(group.size()));
  group.all_gather(std::array{hash(text)}, hashes, where);
  const auto odd = std::find_if(hashes.begin(), hashes.end(), [&](std::uint64_t h) { return h != hashes[0]; });
  if (odd == hashes.end()) return;

  const auto other = static_cast<std::size_t>(odd - hashes.begin());
  const auto texts = group.gather(group.is_main() || std::cmp_equal(group.rank(), other) ? text : "", {}, where);
  const auto [first, second] =
      first_different_lines({texts[0].data(), texts[0].size()}, {texts[other].data(), texts[other].size()});
  throw MismatchError(cat("ranks disagree about ", what, " at ", where, ".\n  rank 0: ", first, "\n  rank ", other,
                          ": ", second, "\nGive every rank the same."));
}

}  // namespace accel::detail
