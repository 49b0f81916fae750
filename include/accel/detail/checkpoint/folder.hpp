/// @file
/// A folder of checkpoints, named by their steps. accel touches no other file in it.
#pragma once

#include <accel/detail/base/clock.hpp>
#include <accel/detail/base/sort.hpp>
#include <accel/detail/checkpoint/file.hpp>
#include <accel/detail/checkpoint/lock.hpp>
#include <accel/detail/checkpoint/paths.hpp>
#include <accel/detail/checkpoint/uploads.hpp>

#include <fcntl.h>
#include <sys/stat.h>
#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace accel::detail {

/// Which checkpoints stay after a save.
struct Retention {
  std::size_t newest = 1;
  bool doubtful = false;  ///< The new one may be unusable, so some from before stay too:
  std::array<std::uint64_t, 2> good =
      {};  ///< those from the first of these steps and before the second, or the oldest.
};

class CheckpointFolder {
 public:
  /// A relative path starts from the working directory of this moment, wherever the program goes later.
  explicit CheckpointFolder(std::string path) : path_(std::move(path)), start_(::open(".", O_PATH | O_CLOEXEC)) {
    require(!path_.empty() && path_.find('\0') == std::string::npos, "Checkpoints needs a directory. Name one.");
    while (path_.size() > 1 && path_.back() == '/') path_.pop_back();
  }

  [[nodiscard]] std::string name() const { return quote(path_); }
  [[nodiscard]] std::string path_of(std::uint64_t steps) const { return cat(path_, '/', name_of(steps)); }
  [[nodiscard]] CheckpointReader read(std::uint64_t steps) const {
    return CheckpointReader(path_of(steps), start_.get());
  }

  /// The steps of the checkpoints there, ascending. A folder that is not there has none.
  [[nodiscard]] std::vector<std::uint64_t> list() const {
    std::vector<std::uint64_t> found;
    for (const std::string& name : names()) {
      std::uint64_t steps = 0;
      if (name.starts_with(prefix)) std::from_chars(name.data() + prefix.size(), name.data() + name.size(), steps);
      if (name == name_of(steps)) found.push_back(steps);
    }
    sort(found);
    return found;
  }

  /// Makes it if it is not there.
  [[nodiscard]] Fd open() const { return make_folder(start_.get(), path_, preparing()); }

  [[nodiscard]] Fd open_for_writing(const std::string& name, std::string_view doing) const {
    return Fd(check_errno(::openat(start_.get(), cat(path_, '/', name).c_str(), O_WRONLY | O_CLOEXEC), doing));
  }

  /// Makes the folder, proves that it can be written, and keeps other jobs out of it from now on. With `takes_over`,
  /// one that is there is no error.
  const Fd& claim(bool takes_over = false) {
    if (lock_ && is_at_path(lock_->folder())) return lock_->folder();
    if (lock_) warn(quote(path_), " has been moved or removed. Further checkpoints go to a folder of that name.");
    lock_.reset();
    auto lock = std::make_unique<FolderLock>(open());
    // A job that was just killed may hold it for a moment more.
    for (const double end = now() + 3; !lock->try_lock() && !takes_over; sleep_for(0.01)) {
      require(now() < end, "another job, or another Checkpoints of this one, is saving in ", quote(path_),
              ". Give each its own directory, or add all models to one Checkpoints.");
    }
    (void)PendingFile(lock->folder(), preparing());
    lock_ = std::move(lock);
    return lock_->folder();
  }

  /// Those of saves that were cut off. Call it once this job has claimed the folder, on whichever host.
  void remove_partial_files() const {
    for (const std::string& name : names()) {
      const bool is_partial = name == PendingFile::partial_prefix ||
                              (name.starts_with(PendingFile::partial_prefix) && name.ends_with(".sagemaker-ignore"));
      if (is_partial) (void)::unlinkat(start_.get(), cat(path_, '/', name).c_str(), 0);
    }
  }

  /// Those past `latest`, which has just been written, are another run's and would be loaded in its place.
  void supersede_after(std::uint64_t latest) const {
    for (const std::uint64_t steps : list()) {
      if (steps <= latest) continue;
      if (const auto kept = set_aside(steps, ".superseded")) {
        warn(quote(path_of(steps)), " would be loaded in place of the checkpoint after ", counted(latest, "step"),
             ", so it has been renamed to ", quote(base_name(*kept)), '.');
      } else if (errno != ENOENT) {
        throw_errno(cat("renaming ", quote(path_of(steps)), ", which would be loaded in place of this checkpoint,"));
      }
    }
  }

  /// After a save. `folder` is this one, opened.
  void prune(const Fd& folder, const Retention& retention) const {
    const std::vector<std::uint64_t> all = list();
    const Uploads uploads(folder, path_, names());
    const std::size_t kept = std::max(retention.newest, uploads.fewest_to_keep());
    bool newer_is_safe = !uploads.are_marked();
    std::size_t waiting = 0;
    for (std::size_t i = all.size(); i-- > 0;) {
      const std::string name = name_of(all[i]);
      const auto [from, to] = retention.good;
      const bool may_be_good = from == to ? i == 0 : all[i] >= from && all[i] < to;
      const bool stays = all.size() - i <= kept || (retention.doubtful && may_be_good);
      if (!stays) {
        const bool can_go = newer_is_safe && !uploads.is_uploading(name);
        can_go ? (void)::unlinkat(folder.get(), name.c_str(), 0) : (void)++waiting;
      }
      newer_is_safe = newer_is_safe || uploads.is_uploaded(name);
    }
    if (waiting == 0 || waiting % 4 != 0) return;
    warn(waiting, " old checkpoints stay in ", quote(path_), " until SageMaker has uploaded a newer one. Save less ",
         "often or, if nothing uploads this folder, remove its *.sagemaker-upload* files.");
  }

  /// Keeps a file for the user, under a name that will be neither resumed from nor written over. Returns that name, or
  /// sets errno.
  [[nodiscard]] std::optional<std::string> set_aside(std::uint64_t steps, std::string_view suffix) const {
    const std::string from = path_of(steps);
    std::string to = cat(from, suffix);
    for (int copy = 2; exists(to); ++copy) to = cat(from, suffix, '-', copy);
    if (::renameat(start_.get(), from.c_str(), start_.get(), to.c_str()) != 0) return std::nullopt;
    (void)::fsync(Fd(open_folder(start_.get(), path_)).get());
    return to;
  }

 private:
  static constexpr std::string_view prefix = "step-";

  static std::string name_of(std::uint64_t steps) {
    const std::string digits = std::to_string(steps);
    return cat(prefix, std::string(9 - std::min<std::size_t>(digits.size(), 9), '0'), digits, ".safetensors");
  }

  [[nodiscard]] std::string preparing() const { return cat("preparing ", name(), " for checkpoints"); }

  [[nodiscard]] bool exists(const std::string& path) const {
    return ::faccessat(start_.get(), path.c_str(), F_OK, 0) == 0;
  }

  [[nodiscard]] bool is_at_path(const Fd& folder) const {
    struct stat held{};
    struct stat named{};
    return ::fstat(folder.get(), &held) == 0 && ::fstatat(start_.get(), path_.c_str(), &named, 0) == 0 &&
           held.st_dev == named.st_dev && held.st_ino == named.st_ino;
  }

  [[nodiscard]] std::vector<std::string> names() const {
    return names_in_folder(start_.get(), path_, cat("looking for checkpoints in ", quote(path_)));
  }

  std::string path_;
  Fd start_;
  std::unique_ptr<FolderLock> lock_;
};

}  // namespace accel::detail
