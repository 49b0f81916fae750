/// @file
/// A temporary folder, and whole files in it.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/base/fd.hpp>
#include <accel/detail/base/log.hpp>

#include <dirent.h>
#include <ftw.h>
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

namespace test {

class Scratch {
 public:
  Scratch() {
    if (::mkdtemp(path_.data()) == nullptr) accel::detail::throw_errno("making a temporary folder");
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    ::nftw(path_.c_str(), [](const char* path, auto...) { return std::remove(path); }, 8, FTW_DEPTH | FTW_PHYS);
  }

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string operator/(const std::string& name) const { return path_ + '/' + name; }

  [[nodiscard]] std::string read(const std::string& name) const {
    return accel::detail::read_file(*this / name, SIZE_MAX).value();
  }

  void write(const std::string& name, const std::string& bytes) const {
    const accel::detail::Fd file(::open((*this / name).c_str(), O_CREAT | O_TRUNC | O_WRONLY | O_CLOEXEC, 0600));
    if (!accel::detail::write_all(file.get(), bytes)) accel::detail::throw_errno("writing " + name);
  }

  /// The names in the folder, sorted and joined by spaces.
  [[nodiscard]] std::string listing() const {
    std::vector<std::string> names;
    DIR* folder = ::opendir(path_.c_str());
    while (const dirent* entry = ::readdir(folder)) names.emplace_back(entry->d_name);
    ::closedir(folder);
    std::sort(names.begin(), names.end());
    std::string text;
    for (const std::string& name : names) text += name == "." || name == ".." ? "" : (text.empty() ? "" : " ") + name;
    return text;
  }

 private:
  std::string path_ = "/tmp/accel-test-XXXXXX";
};

}  // namespace test
