#include "data/text.hpp"

#include <unicode/normalizer2.h>
#include <unicode/uchar.h>
#include <unicode/ucnv.h>
#include <unicode/unistr.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <stdexcept>

namespace seq2seq {
namespace {

std::string utf8_of(const icu::UnicodeString& text) {
  std::string bytes;
  text.toUTF8String(bytes);
  return bytes;
}

/// Takes the first code point off `text`, which is well formed.
UChar32 take(std::string_view& text) {
  std::ptrdiff_t size = 0;
  UChar32 point = 0;
  U8_NEXT_UNSAFE(text.data(), size, point);
  text.remove_prefix(static_cast<std::size_t>(size));
  return point;
}

std::string mapped(std::string_view text, UChar32 (*map)(UChar32)) {
  icu::UnicodeString result;
  while (!text.empty()) result.append(map(take(text)));
  return utf8_of(result);
}

bool is_invisible(UChar32 point) {
  constexpr std::array marks{0x1A /* DOS end of file */, 0xAD, 0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF};
  return std::ranges::find(marks, point) != marks.end();
}

}  // namespace

std::string to_utf8(std::span<const char> bytes, const std::optional<std::string>& encoding) {
  UErrorCode status = U_ZERO_ERROR;
  const auto size = static_cast<std::int32_t>(bytes.size());
  const icu::UnicodeString text(
      bytes.data(), size,
      encoding ? encoding->c_str() : ucnv_detectUnicodeSignature(bytes.data(), size, nullptr, &status));
  if (!text.isBogus()) return utf8_of(text);
  throw std::runtime_error("--encoding: `" + encoding.value_or("") +
                           "` is not known. Give a name such as utf-8, utf-16le, latin1, windows-1252 or shift_jis.");
}

std::optional<std::string> normalised(std::string_view line) {
  if (std::ranges::all_of(line, [](char c) { return c == '\t' || (c >= ' ' && c <= '~'); })) return std::string(line);
  icu::UnicodeString plain;
  while (!line.empty()) {
    const UChar32 point = take(line);
    if (is_invisible(point)) continue;
    if (point < ' ' && point != '\t') return std::nullopt;
    plain.append(u_charType(point) == U_SPACE_SEPARATOR ? ' ' : point);
  }
  UErrorCode status = U_ZERO_ERROR;
  if (const auto* nfc = icu::Normalizer2::getNFCInstance(status)) plain = nfc->normalize(plain, status);
  if (U_FAILURE(status)) throw std::runtime_error(std::string("cannot compose accents: ") + u_errorName(status));
  return utf8_of(plain);
}

std::string lower_case(std::string_view text) { return mapped(text, u_tolower); }
std::string upper_case(std::string_view text) { return mapped(text, u_toupper); }

std::size_t letter_count(std::string_view text) {
  std::size_t count = 0;
  while (!text.empty()) {
    const UChar32 point = take(text);
    if (!u_isalpha(point) || u_charType(point) == U_MODIFIER_LETTER) continue;
    const bool syllable =
        u_hasBinaryProperty(point, UCHAR_IDEOGRAPHIC) || ublock_getCode(point) == UBLOCK_HANGUL_SYLLABLES;
    count += syllable ? 3 : 1;
  }
  return count;
}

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

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (std::size_t at = 0; (at = text.find(from)) != std::string_view::npos; text.remove_prefix(at + from.size())) {
    result.append(text.substr(0, at)).append(to);
  }
  return result.append(text);
}

std::string excerpt(std::string_view text) {
  Pieces start = characters(text);
  if (start.size() <= 60) return "`" + std::string(text) + "`";
  start.resize(60);
  return "`" + join(start, "") + "...`";
}

}  // namespace seq2seq
