// Exercise 10. Edit this file, and run `make check10`.
#pragma once

#include <accel/ddp.hpp>

#include <algorithm>
#include <string>
#include <vector>

/// Returns every rank's text, by rank. Of the group's collectives, use only `all_gather`.
inline std::vector<std::string> gather_texts(accel::ProcessGroup<accel::Shm>& group, std::string mine) {
  const auto ranks = static_cast<std::size_t>(group.size());
  const std::size_t room = 8;
  mine.resize(room, ' ');  // all_gather needs the same count from every rank.
  std::string all(ranks * room, ' ');
  group.all_gather(mine, all);

  std::vector<std::string> texts(ranks);
  for (std::size_t rank = 0; rank < ranks; ++rank) texts[rank] = all.substr(rank * room, room);
  return texts;
}
