/// @file
/// Turns a text file, as an editor saved it, into UTF-8 whose lines end in "\n".
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace accel::detail {

inline constexpr char32_t replacement_character = 0xFFFD;

constexpr bool is_high_surrogate(char32_t unit) noexcept { return unit >> 10U == 0x36; }
constexpr bool is_low_surrogate(char32_t unit) noexcept { return unit >> 10U == 0x37; }

constexpr char32_t join_surrogates(char32_t high, char32_t low) noexcept {
  return 0x10000 + ((high & 0x3FFU) << 10U) + (low & 0x3FFU);
}

/// Half of a surrogate pair becomes the replacement character.
inline void append_utf8(std::string& out, char32_t point) {
  if (is_high_surrogate(point) || is_low_surrogate(point)) point = replacement_character;
  if (point < 0x80) {
    out += static_cast<char>(point);
    return;
  }
  unsigned following = point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  out += static_cast<char>(0xFF80U >> following | point >> 6 * following);
  while (following-- > 0) out += static_cast<char>(0x80U | (point >> 6 * following & 0x3FU));
}

inline bool is_utf8(std::string_view text) {
  std::string again;
  for (std::size_t at = 0; at < text.size();) {
    const auto lead = static_cast<std::uint8_t>(text[at++]);
    unsigned following = lead >= 0xF0 ? 3 : lead >= 0xE0 ? 2 : lead >= 0xC0 ? 1 : 0;
    char32_t point = lead & (following == 0 ? 0x7FU : 0x3FU >> following);
    for (; following > 0 && at < text.size(); --following) {
      point = point << 6U | (static_cast<std::uint8_t>(text[at++]) & 0x3FU);
    }
    append_utf8(again, point <= 0x10FFFF ? point : replacement_character);
  }
  return again == text;
}

inline std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](std::size_t at) -> char32_t {
    if (at + 1 >= bytes.size()) return replacement_character;
    const auto first = static_cast<std::uint8_t>(bytes[at]);
    const auto second = static_cast<std::uint8_t>(bytes[at + 1]);
    return static_cast<char32_t>(big_endian ? first << 8U | second : second << 8U | first);
  };
  std::string out;
  for (std::size_t at = 0; at < bytes.size(); at += 2) {
    char32_t point = unit(at);
    if (is_high_surrogate(point) && is_low_surrogate(unit(at + 2))) point = join_surrogates(point, unit(at += 2));
    append_utf8(out, point);
  }
  return out;
}

/// Drops a byte-order mark, decodes UTF-16 (which PowerShell writes), and ends every line with "\n" alone.
inline std::string normalize_text(std::string_view bytes) {
  std::string decoded;
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    decoded = from_utf16(bytes, bytes[0] == '\xFE');
    bytes = decoded;
  }
  while (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  std::string out;
  out.reserve(bytes.size());
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    if (bytes.substr(at, 2) != "\r\n") out += bytes[at] == '\r' ? '\n' : bytes[at];
  }
  return out;
}

}  // namespace accel::detail
