/// @file
/// Runs that leave checkpoints for the next.
#pragma once

#include "toy_run.hpp"

#include <support/scratch.hpp>

#include <map>
#include <mutex>
#include <optional>
#include <string>

namespace test {

using Files = std::map<std::string, std::string>;

/// Runs `body` with a new folder of `files`, for each of the backend's configurations.
inline void in_a_folder(int ranks, const Files& files, FunctionRef<void(Group&, const Scratch&)> body) {
  std::optional<Scratch> folder;
  std::mutex mutex;  // Ranks map Shm's memory at different addresses, so ThreadSanitizer cannot see a barrier.
  run_ranks(ranks, [&](Group& group) {
    group.main_first([&] {
      const std::lock_guard lock(mutex);
      if (!group.is_main()) return;
      folder.emplace();
      for (const auto& [name, bytes] : files) folder->write(name, bytes);
    });
    body(group, *folder);
    group.barrier();
  });
}

inline std::string name_at(std::size_t steps) { return "step-00000000" + std::to_string(steps) + ".safetensors"; }

/// A run on so many ranks, which begins with the checkpoint `before` of step `from`. Returns that of step `to`.
inline std::string run_between(int ranks, const std::string& before, std::size_t from, std::size_t to,
                               FunctionRef<void(Group&, const Scratch&)> body) {
  std::string after;
  in_a_folder(ranks, from > 0 ? Files{{name_at(from), before}} : Files{}, [&](Group& group, const Scratch& folder) {
    body(group, folder);
    if (group.is_main()) after = folder.read(name_at(to));
  });
  return after;
}

}  // namespace test
