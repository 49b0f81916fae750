// A solution to exercise 10.
#pragma once

#include <accel/ddp.hpp>

#include <algorithm>
#include <string>
#include <vector>

inline std::vector<std::string> gather_texts(accel::ProcessGroup<accel::Shm>& group, std::string mine) {
  const auto ranks = static_cast<std::size_t>(group.size());
  std::vector<std::size_t> lengths(ranks);
  group.all_gather(std::vector{mine.size()}, lengths);

  const std::size_t room = std::ranges::max(lengths);
  mine.resize(room);
  std::string all(ranks * room, ' ');
  group.all_gather(mine, all);

  // The lengths say where the padding begins. No character could, since a text may contain any.
  std::vector<std::string> texts(ranks);
  for (std::size_t rank = 0; rank < ranks; ++rank) texts[rank] = all.substr(rank * room, lengths[rank]);
  return texts;
}
