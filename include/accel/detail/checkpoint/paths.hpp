/// @file
/// Makes and lists folders. A relative path starts from the folder `start`.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/base/fd.hpp>

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <cerrno>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace accel::detail {

inline int open_folder(int start, const std::string& path) {
  return ::openat(start, path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

/// Makes it and those above it, where they are not there, and opens it.
inline Fd make_folder(int start, const std::string& path, std::string_view doing) {
  for (std::size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    const std::string part = path.substr(0, end);
    if (::faccessat(start, part.c_str(), F_OK, 0) == 0) continue;
    if (::mkdirat(start, part.c_str(), 0777) != 0 && errno != EEXIST) throw_errno(doing);
  }
  return Fd(check_errno(open_folder(start, path), doing));
}

/// A folder that is not there has none.
inline std::vector<std::string> names_in_folder(int start, const std::string& path, std::string_view doing) {
  struct Close {
    void operator()(DIR* folder) const noexcept { ::closedir(folder); }
  };
  const int fd = open_folder(start, path);
  if (fd < 0 && errno == ENOENT) return {};
  const std::unique_ptr<DIR, Close> folder(::fdopendir(check_errno(fd, doing)));
  if (!folder) {
    const Fd unused(fd);
    throw_errno(doing);
  }
  std::vector<std::string> found;
  while (const dirent* entry = ::readdir(folder.get())) found.emplace_back(entry->d_name);
  return found;
}

}  // namespace accel::detail
