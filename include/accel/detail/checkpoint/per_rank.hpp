/// @file
/// State of which each rank has its own. Arrays are stored as one tensor with a row for each rank. Bytes are stored in
/// rank order, each rank's after their count in 8 bytes.
#pragma once

#include <accel/comm/process_group.hpp>
#include <accel/detail/step/state.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

namespace accel::detail {

inline StateTensor row_for_each_rank(const std::string& name, const World& world, const Operand& array) {
  return {.header = {"per_rank/" + name, {static_cast<std::size_t>(world.size), array.count}, array.type},
          .pieces = {{static_cast<std::size_t>(world.rank) * array.bytes(), array.bytes(), array.data}},
          .on_host = array.on_host,
          .sharded = true,
          .role = StateTensor::Role::per_rank};
}

inline std::string join_ranks(const std::vector<std::vector<char>>& by_rank) {
  std::string whole;
  for (const std::vector<char>& bytes : by_rank) {
    const auto count = bit_cast<std::array<char, 8>>(std::uint64_t{bytes.size()});
    whole.append(count.data(), count.size()).append(bytes.begin(), bytes.end());
  }
  return whole;
}

/// It reads both forms, so that a program can take over the arrays of a run with another rank count.
inline std::vector<std::string> split_ranks(const TensorHeader& saved, std::string_view whole) {
  std::vector<std::string> by_rank;
  if (saved.shape.size() == 2) {
    const std::size_t row = saved.shape[1] * size_of(saved.type);
    while (by_rank.size() < saved.shape[0]) by_rank.emplace_back(whole.substr(by_rank.size() * row, row));
    return by_rank;
  }
  for (std::uint64_t count = 0; whole.size() >= sizeof count;
       whole.remove_prefix(sizeof count + by_rank.back().size())) {
    std::memcpy(&count, whole.data(), sizeof count);
    by_rank.emplace_back(whole.substr(sizeof count, count));
  }
  return by_rank;
}

}  // namespace accel::detail
