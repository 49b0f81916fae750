/// @file
/// A folder of checkpoints, named by their steps. accel touches no other file in it.
#pragma once

#include <accel/detail/base/clock.hpp>
#include <accel/detail/base/sort.hpp>
#include <accel/detail/checkpoint/file.hpp>

#include <dirent.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace accel::detail {

class CheckpointFolder {
 public:
  explicit CheckpointFolder(std::string path) : path_(std::move(path)) {
    require(!path_.empty() && path_.find('\0') == std::string::npos, "Checkpoints needs a directory. Name one.");
    while (path_.size() > 1 && path_.back() == '/') path_.pop_back();
  }

  [[nodiscard]] const std::string& path() const noexcept { return path_; }
  [[nodiscard]] std::string path_of(std::uint64_t steps) const { return cat(path_, '/', name_of(steps)); }

  /// The steps of the checkpoints there, ascending. A folder that is not there has none.
  [[nodiscard]] std::vector<std::uint64_t> list() const {
    const std::unique_ptr<DIR, Close> folder(::opendir(path_.c_str()));
    if (!folder && errno != ENOENT) throw_errno(cat("looking for checkpoints in ", quote(path_)));
    std::vector<std::uint64_t> found;
    while (const dirent* entry = folder ? ::readdir(folder.get()) : nullptr) {
      const std::string_view name = entry->d_name;
      std::uint64_t steps = 0;
      if (name.starts_with(prefix)) std::from_chars(name.data() + prefix.size(), name.data() + name.size(), steps);
      if (name == name_of(steps)) found.push_back(steps);
    }
    sort(found);
    return found;
  }

  /// Makes the folder, proves that it can be written, and keeps other jobs out of it from now on.
  const Fd& claim() {
    if (claimed_) return claimed_;
    const std::string doing = cat("preparing ", quote(path_), " for checkpoints");
    for (std::size_t end = 0; end != std::string::npos;) {
      end = path_.find('/', end + 1);
      const std::string part = path_.substr(0, end);
      if (::access(part.c_str(), F_OK) != 0 && ::mkdir(part.c_str(), 0777) != 0 && errno != EEXIST) throw_errno(doing);
    }
    Fd folder(check_errno(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), doing));
    // A job that was just killed may hold it for a moment more. A file system without locks goes without.
    for (const double end = now() + 3; ::flock(folder.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;) {
      require(now() < end, "another job is saving its checkpoints in ", quote(path_), ". Give each job its own.");
      sleep_for(0.01);
    }
    (void)PendingFile(folder, doing);
    claimed_ = std::move(folder);
    return claimed_;
  }

  /// Those past `latest`, which has just been written, are another run's, and are neither counted nor deleted.
  void keep_newest(std::size_t count, std::uint64_t latest) const {
    auto all = list();
    while (!all.empty() && all.back() > latest) all.pop_back();
    for (std::size_t i = 0; i + count < all.size(); ++i) ::unlink(path_of(all[i]).c_str());
  }

  /// Keeps a damaged file for the user, under a name that will be neither resumed from nor written over.
  void set_aside(std::uint64_t steps) const {
    const std::string from = path_of(steps);
    std::string to = from + ".damaged";
    for (int copy = 2; ::access(to.c_str(), F_OK) == 0; ++copy) to = cat(from, ".damaged-", copy);
    (void)std::rename(from.c_str(), to.c_str());
  }

 private:
  static constexpr std::string_view prefix = "step-";

  struct Close {
    void operator()(DIR* folder) const noexcept { ::closedir(folder); }
  };

  static std::string name_of(std::uint64_t steps) {
    const std::string digits = std::to_string(steps);
    return cat(prefix, std::string(9 - std::min<std::size_t>(digits.size(), 9), '0'), digits, ".safetensors");
  }

  std::string path_;
  Fd claimed_;
};

}  // namespace accel::detail
