/// @file
/// Shared memory in which accel's launcher and its ranks leave each other a few flags. It outlives a rank, so the
/// launcher can tell how far a dead one had come, and whether another is still saving.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/base/fd.hpp>

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace accel::detail {

/// All zero at first.
struct alignas(64) RankEntry {
  enum class State : std::uint8_t {
    starting,
    joined,
    lost_a_rank,  ///< The job has failed, and may work if it is started again.
    failed,       ///< The job has failed by the program's own error.
  };

  // Written by the rank.
  std::atomic<State> state;
  std::atomic<std::uint64_t> steps;
  std::atomic<int> could_save;       ///< Checkpoints that would save if a rank were lost.
  std::atomic<int> saving;           ///< Checkpoints that are being written without the program's waiting for them.
  std::atomic<bool> has_saved;       ///< Since a rank was lost.
  std::atomic<bool> has_had_signal;  ///< It was asked to stop, but the job failed first.
  std::atomic<bool> has_advanced;    ///< It has saved a later step than it resumed from.

  // Written by the launcher.
  std::atomic<bool> may_restart;
  std::atomic<bool> restarted;
  std::atomic<bool> may_grow;  ///< Some hosts are away. It is the same throughout the job.
  std::atomic<bool> should_stop;

  void note_steps(std::uint64_t finished) noexcept {
    if (finished > steps.load(std::memory_order_relaxed)) steps.store(finished, std::memory_order_relaxed);
  }
};

/// Adds 1 to a count of a RankEntry for as long as it lives.
class Counted {
 public:
  explicit Counted(std::atomic<int>& count) noexcept : count_(count) { ++count_; }
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;
  ~Counted() {
    if (::getpid() == owner_) --count_;
  }

 private:
  std::atomic<int>& count_;
  pid_t owner_ = ::getpid();
};

class RankBoard {
 public:
  /// For the launcher.
  explicit RankBoard(std::size_t ranks)
      : file_(check_errno(::memfd_create("accel-ranks", MFD_CLOEXEC | MFD_ALLOW_SEALING), doing)) {
    check_errno(::ftruncate(fd(), static_cast<off_t>(ranks * sizeof(RankEntry))), doing);
    check_errno(::fcntl(fd(), F_ADD_SEALS, seals), doing);
    entries_ = map(fd(), ranks);
  }

  [[nodiscard]] int fd() const noexcept { return file_.get(); }
  [[nodiscard]] RankEntry& operator[](std::size_t index) const noexcept { return entries_.get()[index]; }

  /// For a rank, which has inherited `fd`. If the program has closed that, the entry is one that nobody reads.
  static std::shared_ptr<RankEntry> entry(int fd, std::size_t index) {
    if (::fcntl(fd, F_GET_SEALS) != seals) return std::make_shared<RankEntry>();
    const Fd file(fd);
    auto entries = map(fd, index + 1);
    return {entries, entries.get() + index};
  }

 private:
  static constexpr const char* doing = "sharing memory between the launcher and its ranks";
  static constexpr int seals = F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW;

  static std::shared_ptr<RankEntry> map(int fd, std::size_t ranks) {
    const std::size_t bytes = ranks * sizeof(RankEntry);
    void* const memory = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED) throw_errno(doing);
    return {static_cast<RankEntry*>(memory), [bytes](RankEntry* entries) { ::munmap(entries, bytes); }};
  }

  Fd file_;
  std::shared_ptr<RankEntry> entries_;
};

}  // namespace accel::detail
