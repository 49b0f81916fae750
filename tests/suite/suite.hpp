/// @file
/// What the tests of this folder share. They run on every backend, so they reach device memory only through the group.
///
/// A backend's folder supplies backend_under_test.hpp, with, in namespace `test`:
/// - `Backend`, and `Group` for its ProcessGroup;
/// - `run_ranks(ranks, body, timeout = 120)`, which runs `body` on every rank, perhaps once for each of several
///   configurations, and rethrows the first failure;
/// - `rank_counts()`, which is 1, 2, 3 and 8 unless some of these are too costly;
/// - `sums_in_float`: whether 16-bit types are summed in float and means divided exactly.
#pragma once

#include <backend_under_test.hpp>
#include <support/errors.hpp>

#include <accel/ddp.hpp>

#include <doctest/doctest.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <vector>

namespace test {

template <class T>
using DeviceBuffer = accel::Buffer<T, Group::Device>;

template <class T>
DeviceBuffer<T> to_device(Group& group, const std::vector<T>& values) {
  DeviceBuffer<T> buffer(group.device(), values.size());
  group.copy(values, buffer);
  return buffer;
}

inline std::size_t rank_of(const Group& group) { return static_cast<std::size_t>(group.rank()); }
inline std::size_t size_of(const Group& group) { return static_cast<std::size_t>(group.size()); }

/// 2 and 3 split unevenly and take different algorithms; 8 is more ranks than cores, and often than items.
inline void on_every_rank_count(FunctionRef<void(Group&)> body) {
  for (const int ranks : rank_counts()) {
    run_ranks(ranks, [&](Group& group) {
      INFO("rank ", group.rank(), " of ", group.size());
      body(group);
    });
  }
}

/// Each of three ranks must get the error from `body`.
template <class Expected>
void check_all_are_told(FunctionRef<void(Group&)> body, std::initializer_list<std::string_view> parts) {
  std::atomic<int> told = 0;
  const auto check = [&](Group& group) {
    check_throws<Expected>([&] { body(group); }, parts);
    ++told;
  };
  CHECK_THROWS_AS(run_ranks(3, check), Expected);
  CHECK(told == 3);
}

}  // namespace test
