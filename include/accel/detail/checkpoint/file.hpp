/// @file
/// Writes and reads one checkpoint file, a piece at a time. A file gets its name only when it is whole and on the disk.
#pragma once

#include <accel/detail/base/fd.hpp>
#include <accel/detail/base/log.hpp>
#include <accel/detail/checkpoint/format.hpp>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <span>
#include <string>
#include <string_view>

namespace accel::detail {

/// The most that a save or a load holds in memory at a time.
inline constexpr std::size_t checkpoint_chunk = std::size_t{4} << 20U;

/// Some network and FUSE file systems cannot sync a folder, and say so.
inline void sync_to_disk(const Fd& fd, std::string_view doing) {
  if (::fsync(fd.get()) != 0 && errno != EINVAL && errno != ENOTSUP) throw_errno(doing);
}

/// A file in `folder` that has no name yet, so that even SIGKILL leaves nothing. Where the file system has no such
/// files it is called `partial_name`, which the next save replaces. It always gets its name by a rename from that one,
/// which is how SageMaker expects a whole file to appear.
class PendingFile {
 public:
  static constexpr const char* partial_name = "checkpoint.partial.sagemaker-ignore";

  PendingFile(const Fd& folder, std::string doing) : folder_(folder), doing_(std::move(doing)) {
    ::unlinkat(folder.get(), partial_name, 0);
    ::unlinkat(folder.get(), "checkpoint.partial", 0);  // Earlier releases left this one.
    fd_ = Fd(::openat(folder.get(), ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666));
    named_ = !fd_ || ::access(handle().c_str(), F_OK) != 0;
    if (!named_) return;
    fd_ = Fd(check_errno(::openat(folder.get(), partial_name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666), doing_));
  }

  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;

  ~PendingFile() {
    if (named_) ::unlinkat(folder_.get(), partial_name, 0);
  }

  void write(std::string_view bytes) {
    if (!write_all(fd_.get(), bytes)) throw_errno(doing_);
  }

  void rewind() { check_errno(::lseek(fd_.get(), 0, SEEK_SET), doing_); }

  void publish(const std::string& name) {
    sync_to_disk(fd_, doing_);
    if (!named_)
      check_errno(::linkat(AT_FDCWD, handle().c_str(), folder_.get(), partial_name, AT_SYMLINK_FOLLOW), doing_);
    named_ = true;
    check_errno(::renameat(folder_.get(), partial_name, folder_.get(), name.c_str()), doing_);
    named_ = false;
    sync_to_disk(folder_, doing_);
  }

 private:
  [[nodiscard]] std::string handle() const { return cat("/proc/self/fd/", fd_.get()); }

  const Fd& folder_;
  std::string doing_;
  Fd fd_;
  bool named_ = false;
};

class CheckpointWriter {
 public:
  CheckpointWriter(const Fd& folder, const std::string& path, Header header)
      : header_(std::move(header)), name_(base_name(path)), file_(folder, cat("saving ", quote(path))) {
    write_header();
  }

  /// The tensors' data, in order.
  void write(std::string_view bytes) {
    crc_.add(bytes);
    file_.write(bytes);
  }

  void finish() {
    header_.data_crc = crc_.value();
    file_.rewind();
    write_header();
    file_.publish(name_);
  }

 private:
  void write_header() {
    const std::string text = encode_header(header_);
    const auto length = bit_cast<std::array<char, 8>>(std::uint64_t{text.size()});
    file_.write(cat(std::string_view(length.data(), length.size()), text));
  }

  Header header_;
  std::string name_;
  Crc32 crc_;
  PendingFile file_;
};

class CheckpointReader {
 public:
  /// Checks the whole file first, so that damage never reaches the model. Throws DamagedFile if there is any.
  /// A relative path starts from the folder `start`.
  explicit CheckpointReader(const std::string& path, int start = AT_FDCWD) : file_(quote(path)) {
    // Opening a named pipe would wait for ever.
    fd_ = Fd(::openat(start, path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    struct stat info{};
    if (!fd_ || ::fstat(fd_.get(), &info) != 0) throw_errno(cat("opening ", file_));
    if (!S_ISREG(info.st_mode)) damaged("is not a regular file");
    const auto size = static_cast<std::size_t>(info.st_size);

    std::array<char, 8> length{};
    read(length);
    if (detail::bit_cast<std::uint64_t>(length) > std::min(size, max_header_bytes)) damaged("has no whole header");
    text_.resize(detail::bit_cast<std::uint64_t>(length));
    read(text_);
    header_ = HeaderDecoder(file_).decode(text_);

    const std::size_t data_start = at_;
    std::size_t expected = data_start;
    for (const TensorHeader& tensor : header_.tensors) expected += tensor.bytes();
    if (size != expected) damaged(cat("has ", size, " bytes instead of ", expected));
    Crc32 crc;
    for (std::string chunk; at_ < size; crc.add(chunk)) {
      chunk.resize(std::min(checkpoint_chunk, size - at_));
      read(chunk);
    }
    if (crc.value() != header_.data_crc) damaged("has data that does not match its checksum");
    at_ = data_start;
  }

  [[nodiscard]] const Header& header() const noexcept { return header_; }
  [[nodiscard]] const std::string& header_text() const noexcept { return text_; }

  /// The next of the tensors' data.
  void read(std::span<char> out) {
    while (!out.empty()) {
      const auto got = ::pread(fd_.get(), out.data(), out.size(), static_cast<off_t>(at_));
      if (got < 0 && errno == EINTR) continue;
      if (got < 0 && errno != EIO) throw_errno(cat("reading ", file_));
      if (got <= 0) damaged(got == 0 ? "is cut short" : "cannot be read from the disk");
      at_ += static_cast<std::size_t>(got);
      out = out.subspan(static_cast<std::size_t>(got));
    }
  }

 private:
  [[noreturn]] void damaged(std::string_view how) const { throw DamagedFile(cat(file_, ' ', how)); }

  std::string file_;
  Fd fd_;
  std::size_t at_ = 0;
  std::string text_;
  Header header_;
};

}  // namespace accel::detail
