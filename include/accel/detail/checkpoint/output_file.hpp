/// @file
/// Writes at given offsets of a file that other ranks may be writing too. Large runs that lie in memory as they will in
/// the file's pages go straight to the disk, which costs a training core next to nothing and fills no cache.
#pragma once

#include <accel/detail/checkpoint/file.hpp>

#include <fcntl.h>
#include <unistd.h>
#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

namespace accel::detail {

class OutputFile {
 public:
  static constexpr std::size_t page = 4096;
  static constexpr std::size_t large_run = 32 * page;

  struct Run {
    std::size_t at;
    std::string_view bytes;
  };

  /// It borrows `fd`.
  OutputFile(int fd, std::string doing) : fd_(fd), doing_(std::move(doing)) {}

  /// An NFS client may send a whole page for a few changed bytes, over what another host wrote there, unless a part of
  /// the file is locked.
  void mark_as_shared(int rank) const noexcept {
    struct flock byte{};
    byte.l_type = F_WRLCK;
    byte.l_start = rank;
    byte.l_len = 1;
    (void)::fcntl(fd_, F_OFD_SETLK, &byte);
  }

  void write(std::size_t at, std::string_view bytes) {
    unflushed_ += bytes.size();
    while (!bytes.empty()) {
      const auto written = ::pwrite(fd_, bytes.data(), bytes.size(), static_cast<off_t>(at));
      if (written < 0 && errno == EINTR) continue;
      at += static_cast<std::size_t>(check_errno(written, doing_));
      bytes.remove_prefix(static_cast<std::size_t>(written));
    }
    if (unflushed_ < 2 * checkpoint_chunk) return;
    (void)::sync_file_range(fd_, 0, 0, SYNC_FILE_RANGE_WRITE);  // The disk works while the rest is copied.
    unflushed_ = 0;
  }

  /// With its blocks at hand, a file can take several writes at a time. Without them it grows as it is written.
  void reserve(std::size_t bytes) const noexcept { (void)::fallocate(fd_, 0, 0, static_cast<off_t>(bytes)); }

  /// Several threads keep the disk busy, as each may have to wait for a core after every write. This one does
  /// `meanwhile`. What must go through the cache comes last, because such a write waits for all others.
  void write_all(const std::vector<Run>& given, const std::function<void()>& meanwhile) {
    constexpr std::size_t most_threads = 4;
    const Fd direct(::open(cat("/proc/self/fd/", fd_).c_str(), O_WRONLY | O_DIRECT | O_CLOEXEC));
    const std::vector<Run> runs = regrouped(given);
    std::vector<std::array<std::size_t, 2>> written(runs.size());
    std::atomic<std::size_t> next = 0;
    {
      std::vector<std::jthread> threads;
      while (direct && threads.size() < std::min(most_threads, runs.size())) {
        threads.emplace_back([&] {
          for (std::size_t r = 0; (r = next++) < runs.size();) written[r] = write_direct(direct, runs[r]);
        });
      }
      meanwhile();
    }
    for (std::size_t r = 0; r < runs.size(); ++r) {
      const auto [begin, end] = written[r];
      write(runs[r].at, runs[r].bytes.substr(0, begin));
      write(runs[r].at + end, runs[r].bytes.substr(end));
    }
  }

 private:
  /// Joins those that follow each other in both memory and the file, and cuts long ones.
  static std::vector<Run> regrouped(const std::vector<Run>& given) {
    constexpr std::size_t longest = 4 * checkpoint_chunk;
    std::vector<Run> runs;
    for (auto [at, bytes] : given) {
      if (!runs.empty() && runs.back().at + runs.back().bytes.size() == at &&
          runs.back().bytes.data() + runs.back().bytes.size() == bytes.data()) {
        at = runs.back().at;
        bytes = {runs.back().bytes.data(), runs.back().bytes.size() + bytes.size()};
        runs.pop_back();
      }
      for (; !bytes.empty(); at += runs.back().bytes.size(), bytes.remove_prefix(runs.back().bytes.size())) {
        runs.push_back({at, bytes.substr(0, longest - at % longest)});
      }
    }
    return runs;
  }

  /// Returns where in the run the written bytes begin and end. There are none if the file system or the memory does
  /// not allow this, and the cached write then tells of any real error.
  static std::array<std::size_t, 2> write_direct(const Fd& direct, const Run& run) noexcept {
    const auto& [at, bytes] = run;
    if (bytes.size() < large_run || reinterpret_cast<std::uintptr_t>(bytes.data()) % page != at % page) return {};
    const std::size_t head = round_up(at, page) - at;
    const auto written =
        ::pwrite(direct.get(), bytes.data() + head, (bytes.size() - head) / page * page, static_cast<off_t>(at + head));
    return {head, head + static_cast<std::size_t>(std::max<ssize_t>(written, 0))};
  }

  int fd_;
  std::string doing_;
  std::size_t unflushed_ = 0;
};

}  // namespace accel::detail
