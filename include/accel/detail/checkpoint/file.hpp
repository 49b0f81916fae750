/// @file
/// Makes and reads one checkpoint file, a piece at a time. A file gets its name only when it is whole and on the disk.
#pragma once

#include <accel/detail/base/fd.hpp>
#include <accel/detail/base/log.hpp>
#include <accel/detail/checkpoint/format.hpp>
#include <accel/detail/checkpoint/input_file.hpp>
#include <accel/detail/net/socket.hpp>

#include <fcntl.h>
#include <unistd.h>
#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace accel::detail {

/// The most that a save or a load holds in memory at a time.
inline constexpr std::size_t checkpoint_chunk = std::size_t{4} << 20U;

/// Some network and FUSE file systems cannot sync a folder, and say so.
inline void sync_to_disk(const Fd& fd, std::string_view doing) {
  if (::fsync(fd.get()) != 0 && errno != EINVAL && errno != ENOTSUP) throw_errno(doing);
}

/// A file in `folder` that has no name yet, so that even SIGKILL leaves nothing. Where the file system has no such
/// files it is called `partial`, which the next save replaces. It always gets its name by a rename from that one,
/// which is how SageMaker expects a whole file to appear.
class PendingFile {
 public:
  static constexpr const char* partial_name = "checkpoint.partial.sagemaker-ignore";

  static constexpr std::string_view partial_prefix = "checkpoint.partial";

  static std::string unique_partial_name() { return cat(partial_prefix, '.', random_token(), ".sagemaker-ignore"); }

  /// Files that may be pending in one folder at one time each need their own `partial`. One that is `shared` has that
  /// name at once, so that other ranks can open it.
  PendingFile(const Fd& folder, std::string doing, std::string partial = partial_name, bool shared = false)
      : folder_(folder), doing_(std::move(doing)), partial_(std::move(partial)) {
    ::unlinkat(folder.get(), partial_.c_str(), 0);
    if (!shared) fd_ = Fd(::openat(folder.get(), ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666));
    named_ = !fd_ || ::access(handle().c_str(), F_OK) != 0;
    if (!named_) return;
    fd_ = Fd(
        check_errno(::openat(folder.get(), partial_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666), doing_));
  }

  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;

  ~PendingFile() {
    if (named_) ::unlinkat(folder_.get(), partial_.c_str(), 0);
  }

  void write(std::string_view bytes) {
    if (!write_all(fd_.get(), bytes)) throw_errno(doing_);
  }

  [[nodiscard]] int fd() const noexcept { return fd_.get(); }

  /// Does all of `publish` that needs room on the disk. Nothing more may be written.
  void prepare() {
    if (std::exchange(prepared_, true)) return;
    sync_to_disk(fd_, doing_);
    if (!named_)
      check_errno(::linkat(AT_FDCWD, handle().c_str(), folder_.get(), partial_.c_str(), AT_SYMLINK_FOLLOW), doing_);
    named_ = true;
  }

  void publish(const std::string& name) {
    prepare();
    check_errno(::renameat(folder_.get(), partial_.c_str(), folder_.get(), name.c_str()), doing_);
    named_ = false;
    sync_to_disk(folder_, doing_);
  }

 private:
  [[nodiscard]] std::string handle() const { return cat("/proc/self/fd/", fd_.get()); }

  const Fd& folder_;
  std::string doing_;
  std::string partial_;
  Fd fd_;
  bool named_ = false;
  bool prepared_ = false;
};

class CheckpointReader {
 public:
  /// Checks the whole file first, so that damage never reaches the model. Throws DamagedFile if there is any.
  /// A relative path starts from the folder `start`.
  explicit CheckpointReader(const std::string& path, int start = AT_FDCWD) : file_(path, start) {
    auto text = file_.header_text();
    if (!text) file_.damaged("has no whole header");
    text_ = std::move(*text);
    header_ = HeaderDecoder(file_.name()).decode(text_);

    const std::size_t size = file_.size();
    const std::size_t data_start = at_ = 8 + text_.size();
    std::size_t expected = data_start;
    for (const TensorHeader& tensor : header_.tensors) expected += tensor.bytes();
    if (size != expected) file_.damaged(cat("has ", size, " bytes instead of ", expected));
    Crc32 crc;
    for (std::string chunk; at_ < size; crc.add(chunk)) {
      chunk.resize(std::min(checkpoint_chunk, size - at_));
      read(chunk);
    }
    if (crc.value() != header_.data_crc) file_.damaged("has data that does not match its checksum");
    at_ = data_start;
  }

  [[nodiscard]] const Header& header() const noexcept { return header_; }
  [[nodiscard]] const std::string& header_text() const noexcept { return text_; }

  /// The next of the tensors' data.
  void read(std::span<char> out) {
    file_.read(at_, out);
    at_ += out.size();
  }

  [[nodiscard]] InputFile release() && noexcept { return std::move(file_); }

 private:
  InputFile file_;
  std::size_t at_ = 0;
  std::string text_;
  Header header_;
};

}  // namespace accel::detail
