#include "data/text.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <memory>

namespace seq2seq {
namespace {

using CodePoint = utf8proc_int32_t;

void append(std::string& text, CodePoint point) {
  if (point >= 0 && point < 0x80) return text.push_back(static_cast<char>(point));
  std::array<utf8proc_uint8_t, 4> bytes{};
  text.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(point, bytes.data()));
}

/// Takes the first code point off `text`; negative if it is malformed.
CodePoint take(std::string_view& text) {
  CodePoint point = static_cast<std::uint8_t>(text[0]);
  if (point < 0x80) {
    text.remove_prefix(1);
    return point;
  }
  const auto size = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &point);
  text.remove_prefix(size > 0 ? static_cast<std::size_t>(size) : 1);
  return size > 0 ? point : -1;
}

std::string mapped(std::string_view text, CodePoint (*map)(CodePoint)) {
  std::string result;
  while (!text.empty()) append(result, map(take(text)));
  return result;
}

/// A lone surrogate is passed on, to be refused with its line number later.
std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](std::size_t at) {
    const CodePoint first = static_cast<std::uint8_t>(bytes[at]), second = static_cast<std::uint8_t>(bytes[at + 1]);
    return big_endian ? first << 8 | second : second << 8 | first;
  };
  std::string text;
  for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) {
    CodePoint point = unit(at);
    if ((point & 0xFC00) == 0xD800 && at + 3 < bytes.size() && (unit(at + 2) & 0xFC00) == 0xDC00) {
      at += 2;
      point = 0x10000 + ((point & 0x3FF) << 10 | (unit(at) & 0x3FF));
    }
    append(text, point);
  }
  if (bytes.size() % 2 != 0) text += '\xFF';  // The file was cut short: make its last line invalid.
  return text;
}

bool is_invisible(CodePoint point) {
  constexpr std::array marks{0x1A /* DOS end of file */, 0xAD, 0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF};
  return std::ranges::find(marks, point) != marks.end();
}

}  // namespace

std::string to_utf8(std::string bytes) {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    return from_utf16(std::string_view(bytes).substr(2), bytes[0] == '\xFE');
  }
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
  return bytes;
}

std::optional<std::string> normalised(std::string_view line) {
  if (std::ranges::all_of(line, [](char c) { return c == '\t' || (c >= ' ' && c <= '~'); })) return std::string(line);
  std::string plain;
  while (!line.empty()) {
    const CodePoint point = take(line);
    if (is_invisible(point)) continue;
    if (point < ' ' && point != '\t') return std::nullopt;
    append(plain, utf8proc_category(point) == UTF8PROC_CATEGORY_ZS ? ' ' : point);
  }
  const auto release = [](utf8proc_uint8_t* bytes) { std::free(bytes); };
  const std::unique_ptr<utf8proc_uint8_t, decltype(release)> composed(
      utf8proc_NFC(reinterpret_cast<const utf8proc_uint8_t*>(plain.c_str())));
  if (!composed) throw std::bad_alloc();
  return reinterpret_cast<const char*>(composed.get());
}

std::string lower_case(std::string_view text) { return mapped(text, utf8proc_tolower); }
std::string upper_case(std::string_view text) { return mapped(text, utf8proc_toupper); }

Pieces characters(std::string_view text) {
  Pieces pieces;
  pieces.reserve(text.size());
  while (!text.empty()) {
    const std::string_view before = text;
    take(text);
    pieces.push_back(before.substr(0, before.size() - text.size()));
  }
  return pieces;
}

Pieces split(std::string_view text, std::string_view separators) {
  Pieces pieces;
  pieces.reserve(16);
  std::size_t first = 0;
  for (std::size_t at = 0; at <= text.size(); ++at) {
    if (at < text.size() && std::ranges::find(separators, text[at]) == separators.end()) continue;
    if (at > first) pieces.push_back(text.substr(first, at - first));
    first = at + 1;
  }
  return pieces;
}

std::string join(const Pieces& pieces, std::string_view separator) {
  std::string text;
  for (const auto& piece : pieces) text.append(&piece == pieces.data() ? "" : separator).append(piece);
  return text;
}

}  // namespace seq2seq
