// Two conveniences that the lessons share. Neither is part of accel.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <string_view>

namespace course {

inline bool has_flag(int argc, char** argv, std::string_view flag) {
  return std::find(argv, argv + argc, flag) != argv + argc;
}

/// A collective call. Ranks run at once, so their own lines would come in any order: rank 0 prints for all.
void show(auto& group, std::string_view label, const auto& mine) {
  const auto everyone = group.gather(mine);
  if (!group.is_main()) return;
  std::printf("%-16.*s", static_cast<int>(label.size()), label.data());
  for (const auto& theirs : everyone) {
    std::printf(" [");
    for (std::size_t i = 0; i < theirs.size(); ++i) std::printf("%s%.8g", i ? " " : "", static_cast<double>(theirs[i]));
    std::printf("]");
  }
  std::printf("\n");
}

}  // namespace course
