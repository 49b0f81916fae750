#include "data/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <stdexcept>
#include <system_error>

namespace seq2seq {
namespace {

struct Close {
  void operator()(std::FILE* file) const noexcept { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, Close>;

bool write_all(const File& file, std::string_view bytes) {
  return file && std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size() &&
         std::fflush(file.get()) == 0 && ::fsync(::fileno(file.get())) == 0;
}

/// A file that has no name until it is whole leaves nothing behind on a kill. Not every file system has them.
bool write_then_name(const std::string& path, std::string_view bytes) {
  const auto folder = std::filesystem::absolute(path).parent_path();
  const int fd = ::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  const File file(fd < 0 ? nullptr : ::fdopen(fd, "wb"));
  const std::string handle = "/proc/self/fd/" + std::to_string(fd);
  return write_all(file, bytes) && ::linkat(AT_FDCWD, handle.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

}  // namespace

void throw_file_error(std::string_view action, const std::string& path) {
  const int cause = errno;
  throw std::system_error(cause, std::generic_category(), "cannot " + std::string(action) + " " + path);
}

std::string read_file(const std::string& path, std::size_t max_mebibytes, int readers) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) throw_file_error("read", path);
  if (S_ISDIR(status.st_mode)) throw std::runtime_error(path + " is a folder. Name a file in it.");
  if (!S_ISREG(status.st_mode) && readers > 1) {
    throw std::runtime_error(path + " is a pipe or a device, which " + std::to_string(readers) +
                             " ranks cannot each read. Save it to a file first, or set ACCEL_NPROC=1.");
  }
  const auto check_size = [&](std::size_t size) {
    if (size <= max_mebibytes << 20U) return;
    throw std::runtime_error(path + " is larger than the limit of " + std::to_string(max_mebibytes) + " MiB.");
  };
  check_size(static_cast<std::size_t>(status.st_size));

  const File file(std::fopen(path.c_str(), "rb"));
  if (!file) throw_file_error("read", path);
  std::string bytes;
  std::array<char, 1 << 16> block{};
  while (std::feof(file.get()) == 0) {
    bytes.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
    if (std::ferror(file.get()) != 0) throw_file_error("read", path);
    check_size(bytes.size());
  }
  return bytes;
}

void write_file(const std::string& path, std::string_view bytes) {
  if (::access(path.c_str(), F_OK) != 0 && write_then_name(path, bytes)) return;
  const std::string partial = path + ".partial";
  const bool written = write_then_name(partial, bytes) || write_all(File(std::fopen(partial.c_str(), "wb")), bytes);
  if (written && std::rename(partial.c_str(), path.c_str()) == 0) return;
  const int cause = errno;
  std::remove(partial.c_str());
  errno = cause;
  throw_file_error("write", path);
}

void prepare_folder(const std::string& path) {
  std::error_code cause;
  std::filesystem::create_directories(path, cause);
  if (cause) throw std::system_error(cause, "cannot make the folder " + path);
  if (::access(path.c_str(), W_OK | X_OK) != 0) throw_file_error("write in", path);
}

std::string only_file_in(const std::string& folder, const std::string& other) {
  std::string found;
  for (std::filesystem::recursive_directory_iterator entry(folder), end; entry != end; ++entry) {
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (entry->is_regular_file() &&
               entry->path().lexically_normal() != std::filesystem::path(other).lexically_normal()) {
      if (!found.empty()) throw std::runtime_error(folder + " holds several files. Name one of them with --data.");
      found = entry->path();
    }
  }
  if (found.empty()) throw std::runtime_error(folder + " holds no file to train on.");
  return found;
}

}  // namespace seq2seq
