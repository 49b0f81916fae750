/// @file
/// A regular file that is read at given offsets.
#pragma once

#include <accel/detail/base/fd.hpp>
#include <accel/detail/checkpoint/format.hpp>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace accel::detail {

class InputFile {
 public:
  /// A relative path starts from the folder `start`.
  explicit InputFile(const std::string& path, int start = AT_FDCWD) : name_(quote(path)) {
    // Opening a named pipe would wait for ever.
    fd_ = Fd(::openat(start, path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    struct stat info{};
    if (!fd_ || ::fstat(fd_.get(), &info) != 0) throw_errno(cat("opening ", name_));
    if (!S_ISREG(info.st_mode)) damaged("is not a regular file");
    size_ = static_cast<std::size_t>(info.st_size);
  }

  [[nodiscard]] const std::string& name() const noexcept { return name_; }  ///< Its quoted path.
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

  void read(std::size_t at, std::span<char> out) const {
    while (!out.empty()) {
      const auto got = ::pread(fd_.get(), out.data(), out.size(), static_cast<off_t>(at));
      if (got < 0 && errno == EINTR) continue;
      if (got < 0 && errno != EIO) throw_errno(cat("reading ", name_));
      if (got <= 0) damaged(got == 0 ? "is cut short" : "cannot be read from the disk");
      at += static_cast<std::size_t>(got);
      out = out.subspan(static_cast<std::size_t>(got));
    }
  }

  /// Its first bytes, or all if it has fewer.
  [[nodiscard]] std::string front(std::size_t most) const {
    std::string bytes(std::min(most, size_), '\0');
    read(0, bytes);
    return bytes;
  }

  /// That of a safetensors file, or nothing if the length before it cannot be right.
  [[nodiscard]] std::optional<std::string> header_text() const {
    std::array<char, 8> length{};
    read(0, length);
    if (detail::bit_cast<std::uint64_t>(length) > std::min(size_, max_header_bytes)) return std::nullopt;
    std::string text(detail::bit_cast<std::uint64_t>(length), '\0');
    read(length.size(), text);
    return text;
  }

  [[noreturn]] void damaged(std::string_view how) const { throw DamagedFile(cat(name_, ' ', how)); }

 private:
  std::string name_;
  Fd fd_;
  std::size_t size_ = 0;
};

}  // namespace accel::detail
