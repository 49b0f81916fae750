/// @file
/// What the process writes to standard error while an action runs.
#pragma once

#include "function_ref.hpp"

#include <sys/mman.h>
#include <unistd.h>
#include <cstddef>
#include <string>

namespace test {

inline std::string captured_log(FunctionRef<void()> action) {
  struct Redirect {
    int file = ::memfd_create("log", MFD_CLOEXEC);
    int saved = ::dup(STDERR_FILENO);

    Redirect() { ::dup2(file, STDERR_FILENO); }
    ~Redirect() {
      ::dup2(saved, STDERR_FILENO);
      ::close(saved);
      ::close(file);
    }
  } const redirect;
  action();
  std::string text(static_cast<std::size_t>(::lseek(redirect.file, 0, SEEK_END)), '\0');
  text.resize(static_cast<std::size_t>(::pread(redirect.file, text.data(), text.size(), 0)));
  return text;
}

}  // namespace test
