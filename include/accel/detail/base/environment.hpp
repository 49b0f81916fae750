/// @file
/// A snapshot of environment variables, so that whatever is decided from them is a pure function.
#pragma once

#include <accel/core/error.hpp>
#include <accel/detail/base/bits.hpp>
#include <accel/detail/base/parse.hpp>

#include <unistd.h>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace accel::detail {

class Environment {
 public:
  Environment() = default;

  /// From "NAME=value" entries.
  Environment(std::initializer_list<std::string> entries) : entries_(entries) {}

  static Environment current() {
    Environment snapshot;
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) snapshot.entries_.emplace_back(*entry);
    return snapshot;
  }

  /// The value as it stands, even if empty.
  [[nodiscard]] std::optional<std::string> raw(std::string_view name) const {
    for (const auto& entry : entries_) {
      if (defines(entry, name)) return entry.substr(name.size() + 1);
    }
    return std::nullopt;
  }

  /// The value without blanks around it. An empty one counts as unset, as `NAME= program` means it to.
  [[nodiscard]] std::optional<std::string> text(std::string_view name) const {
    const auto value = raw(name);
    if (!value || trim(*value).empty()) return std::nullopt;
    return std::string(trim(*value));
  }

  [[nodiscard]] bool has(std::string_view name) const { return text(name).has_value(); }

  [[nodiscard]] std::optional<int> integer(std::string_view name, int least, int most) const {
    const auto value = text(name);
    if (!value) return std::nullopt;
    const auto number = parse_number<int>(*value);
    require(number && *number >= least && *number <= most, name, " is ", quote(*value),
            ". Set it to a whole number from ", least, " to ", most, ", or unset it.");
    return number;
  }

  [[nodiscard]] std::optional<double> seconds(std::string_view name) const {
    const auto value = text(name);
    if (!value) return std::nullopt;
    const auto number = parse_number<double>(*value);
    require(number && is_finite(*number) && *number > 0, name, " is ", quote(*value),
            ". Set it to a number of seconds above 0, such as 600, or unset it.");
    return number;
  }

  void set(std::string_view name, std::string_view value) {
    unset(name);
    entries_.push_back(cat(name, '=', value));
  }

  void unset(std::string_view name) {
    std::erase_if(entries_, [name](const std::string& entry) { return defines(entry, name); });
  }

  [[nodiscard]] const std::vector<std::string>& entries() const noexcept { return entries_; }

 private:
  static bool defines(std::string_view entry, std::string_view name) {
    return entry.size() > name.size() && entry.starts_with(name) && entry[name.size()] == '=';
  }

  std::vector<std::string> entries_;
};

/// False if unset.
inline bool flag(const Environment& env, std::string_view name) {
  const std::string text = env.text(name).value_or("0");
  const auto value = parse_flag(text);
  require(value.has_value(), name, " is ", quote(text), ". Set it to 1 or 0, or unset it.");
  return *value;
}

}  // namespace accel::detail
