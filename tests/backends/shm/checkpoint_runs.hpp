/// @file
/// What the tests of checkpoint files and of their folders share.
#pragma once

#include <suite/saved_runs.hpp>

namespace test {

inline constexpr const char* older = "step-000000001.safetensors";
inline constexpr const char* newer = "step-000000002.safetensors";

inline void on_two_ranks(FunctionRef<void(Group&)> body) { accel::launch_threads<Backend>(2, body); }

inline void fill(const Scratch& folder, std::size_t size = 4) {
  on_two_ranks([&](Group& group) { count_to(group, folder.path(), 2, size); });
}

/// Every rank must be refused, and the folder must stay as it is.
template <class Expected = accel::UsageError>
void check_refused(const Scratch& folder, FunctionRef<void(Group&)> body,
                   std::initializer_list<std::string_view> parts) {
  const auto state = [&] { return folder.listing() + folder.read(older) + folder.read(newer); };
  const std::string before = state();
  on_two_ranks([&](Group& group) { check_throws<Expected>([&] { body(group); }, parts); });
  CHECK((state() == before));
}

inline void check_resumes_at(const std::string& directory, std::size_t steps) {
  on_two_ranks([&](Group& group) { CHECK(count_to(group, directory, 0) == steps); });
}

}  // namespace test
