/// @file
/// What accel throws. A message says who, what, with which values, and what to try.
#pragma once

#include <accel/detail/base/text.hpp>

#include <cerrno>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>

namespace accel {

/// The base of every error that accel throws. `what()` starts with "accel: ".
class Error : public std::runtime_error {
 public:
  /// Makes an error with this message. Each kind of error has this constructor.
  explicit Error(const std::string& message) : std::runtime_error(std::string(prefix) + message) {}

  /// The text of `what()` without "accel: ". Its wording may change between releases.
  [[nodiscard]] std::string_view message() const noexcept { return std::string_view(what()).substr(prefix.size()); }

 private:
  static constexpr std::string_view prefix = "accel: ";
};

/// A bad argument, option, variable or file, or calls in the wrong order.
class UsageError : public Error {
 public:
  using Error::Error;
};

/// Ranks disagree about a collective, a model or a setting.
class MismatchError : public Error {
 public:
  using Error::Error;
};

/// Another rank failed, died or left early. The group cannot be used again.
class JobError : public Error {
 public:
  using Error::Error;
};

/// A rank did not arrive at a call within the timeout.
class TimeoutError : public JobError {
 public:
  using JobError::JobError;
};

/// Training cannot go on: gradients keep overflowing, a model that is to be saved holds a NaN or an infinity, or the
/// ranks' copies of the weights have drifted apart.
class NumericError : public Error {
 public:
  using Error::Error;
};

/// The operating system refused something.
class SystemError : public Error {
 public:
  using Error::Error;
};

/// A GPU, its driver or one of its libraries failed.
class DeviceError : public Error {
 public:
  using Error::Error;
};

namespace detail {

[[noreturn, gnu::cold]] inline void throw_errno(std::string_view doing, int code = errno) {
  throw SystemError(cat(doing, " failed: ", std::generic_category().message(code)));
}

/// Passes on the result of a system call, or throws if it is negative.
template <class Result>
Result check_errno(Result result, std::string_view doing) {
  if (result < 0) throw_errno(doing);
  return result;
}

[[noreturn, gnu::cold]] inline void throw_usage_error(std::initializer_list<TextPart> parts) {
  throw UsageError(concatenate(parts));
}

/// Throws a UsageError made of `parts` unless `holds`.
template <class... Parts>
[[gnu::always_inline]] inline void require(bool holds, const Parts&... parts) {
  if (!holds) [[unlikely]] {
    throw_usage_error({parts...});
  }
}

inline std::string_view message_of(const std::exception& error) {
  const auto* own = dynamic_cast<const Error*>(&error);
  return own != nullptr ? own->message() : error.what();
}

}  // namespace detail
}  // namespace accel
