/// @file
/// Keeps a second writer out of a folder, whether it is another process or a thread of this one.
///
/// A process's own fcntl lock would let its threads in, and goes as soon as anything lists the folder. So the lock
/// belongs to the open folder. A forked child inherits such a lock, and therefore the locked byte names the process
/// that took it: the lock counts only while that process lives.
#pragma once

#include <accel/detail/base/bits.hpp>
#include <accel/detail/base/clock.hpp>
#include <accel/detail/base/fd.hpp>
#include <accel/detail/base/text.hpp>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <cerrno>
#include <csignal>
#include <string>
#include <utility>

namespace accel::detail {

class FolderLock {
 public:
  explicit FolderLock(Fd folder) : folder_(std::move(folder)) {}
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

  /// Closing would leave the lock with the children.
  ~FolderLock() {
    if (::getpid() == owner_) set(F_UNLCK);
  }

  [[nodiscard]] const Fd& folder() const noexcept { return folder_; }

  /// A folder takes only shared locks, so each rival takes its own and then looks for others. A file system without
  /// locks goes without.
  [[nodiscard]] bool try_lock() {
    set(F_RDLCK);
    if (!has_rival(0, pids * pid_spaces)) return true;
    set(F_UNLCK);
    return false;
  }

 private:
  static constexpr off_t pids = off_t{1} << 22U;  // Linux's limit.
  static constexpr off_t pid_spaces = off_t{1} << 40U;

  /// A process id means something only on its host and in its container.
  static off_t pid_space() {
    struct stat space{};
    (void)::stat("/proc/self/ns/pid", &space);
    return static_cast<off_t>(mix(hash(read_file("/proc/sys/kernel/random/boot_id").value_or("")), space.st_ino) %
                              pid_spaces);
  }

  static bool has_ended(pid_t pid) {
    if (::kill(pid, 0) != 0 && errno == ESRCH) return true;
    return read_file(cat("/proc/", pid, "/stat")).value_or("").find(") Z ") != std::string::npos;
  }

  static struct flock range(short type, off_t begin, off_t end) noexcept {
    struct flock bytes{};
    bytes.l_type = type;
    bytes.l_start = begin;
    bytes.l_len = end - begin;
    return bytes;
  }

  void set(short type) noexcept {
    struct flock mine = range(type, space_ * pids + owner_, space_ * pids + owner_ + 1);
    (void)::fcntl(folder_.get(), F_OFD_SETLK, &mine);
  }

  [[nodiscard]] bool has_rival(off_t begin, off_t end) const {  // NOLINT(misc-no-recursion)
    struct flock found = range(F_WRLCK, begin, end);
    if (begin >= end || ::fcntl(folder_.get(), F_OFD_GETLK, &found) != 0 || found.l_type == F_UNLCK) return false;
    const off_t at = found.l_start;
    const bool is_left_over = found.l_len == 1 && at / pids == space_ && has_ended(static_cast<pid_t>(at % pids));
    return !is_left_over || has_rival(begin, at) || has_rival(at + 1, end);
  }

  Fd folder_;
  pid_t owner_ = ::getpid();
  off_t space_ = pid_space();
};

/// Lets the survivors of a job save one at a time, so that all but the first find the work done. It is a lock on a
/// file, which unlike one on a folder reaches other hosts. A rank that dies lets go of it.
class SurvivorsTurn {
 public:
  /// It goes on without the lock after `patience` seconds, or if the file system has none.
  SurvivorsTurn(const Fd& folder, double patience) : folder_(folder) {
    struct flock whole{};
    whole.l_type = F_WRLCK;
    struct stat info{};
    for (const double end = now() + patience; now() < end;) {
      if (!file_) file_ = Fd(::openat(folder.get(), name, O_CREAT | O_WRONLY | O_CLOEXEC, 0666));
      if (::fcntl(file_.get(), F_OFD_SETLK, &whole) == 0) {
        if (::fstat(file_.get(), &info) == 0 && info.st_nlink > 0) return;
        file_ = {};  // The last holder has removed it.
      } else if (errno != EAGAIN && errno != EACCES) {
        return;
      }
      sleep_for(0.002);
    }
  }

  SurvivorsTurn(const SurvivorsTurn&) = delete;
  SurvivorsTurn& operator=(const SurvivorsTurn&) = delete;
  ~SurvivorsTurn() { ::unlinkat(folder_.get(), name, 0); }

 private:
  static constexpr const char* name = "checkpoint.partial.lock.sagemaker-ignore";

  const Fd& folder_;
  Fd file_;
};

}  // namespace accel::detail
