/// @file
/// A file for results. It is opened before the measuring, so that a bad path does not cost a whole run.
#pragma once

#include "internals.hpp"

#include <fcntl.h>
#include <string>
#include <string_view>
#include <utility>

namespace bench {

class OutputFile {
 public:
  /// With an empty path it writes nothing.
  explicit OutputFile(std::string path) : path_(std::move(path)) {
    if (path_.empty()) return;
    file_ = Fd(::open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
    if (!file_) throw_errno(cat("opening ", quote(path_)));
  }

  explicit operator bool() const noexcept { return static_cast<bool>(file_); }

  void write(std::string_view text) const {
    if (file_ && !write_all(file_.get(), text)) throw_errno(cat("writing ", quote(path_)));
  }

  /// An ending for the meantime, which the next write replaces. A pipe does not get it.
  void write_for_now(std::string_view text) const noexcept {
    [[maybe_unused]] const auto written =
        ::pwrite(file_.get(), text.data(), text.size(), ::lseek(file_.get(), 0, SEEK_CUR));
  }

 private:
  std::string path_;
  Fd file_;
};

}  // namespace bench
