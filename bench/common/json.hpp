/// @file
/// Writes JSON from nested calls: `JsonObject().add("sizes", std::vector{8, 16}).text()`.
#pragma once

#include "internals.hpp"

#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

namespace bench {

/// Host names and arguments may be any bytes.
inline std::string as_utf8(std::string_view text) {
  std::string out(text);
  if (is_utf8(text)) return out;
  for (char& letter : out) letter = static_cast<unsigned char>(letter) < 0x80 ? letter : '?';
  return out;
}

class JsonObject {
 public:
  template <class T>
  JsonObject& add(std::string_view key, const T& value) {
    members_ += cat(members_.empty() ? "" : ", ", encode(key), ": ", encode(value));
    return *this;
  }

  [[nodiscard]] const std::string& members() const noexcept { return members_; }
  [[nodiscard]] std::string text() const { return cat('{', members_, '}'); }

 private:
  template <class T>
  static std::string encode(const T& value) {
    if constexpr (std::is_same_v<T, JsonObject>) {
      return value.text();
    } else if constexpr (std::is_convertible_v<T, std::string_view>) {
      return json_string(as_utf8(value));
    } else if constexpr (std::is_same_v<T, bool>) {
      return value ? "true" : "false";
    } else if constexpr (std::is_arithmetic_v<T>) {
      return std::isfinite(static_cast<double>(value)) ? cat(value) : "null";
    } else if constexpr (requires { value.has_value(); }) {
      return value ? encode(*value) : "null";
    } else {
      std::string items;
      for (const auto& item : value) items += cat(items.empty() ? "" : ", ", encode(item));
      return cat('[', items, ']');
    }
  }

  std::string members_;
};

}  // namespace bench
