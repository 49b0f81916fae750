#include "data/lines.hpp"

#include <algorithm>

#include "data/text.hpp"

namespace seq2seq {
namespace {

std::string_view take_line(std::string_view& text) {
  const auto line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  const bool doubled = text.starts_with("\r\r\n");  // What Python's csv module writes on Windows.
  text.remove_prefix(doubled ? 3 : text.starts_with("\r\n") ? 2 : std::min<std::size_t>(text.size(), 1));
  return line;
}

bool holds_substitute(std::string_view line) {
  return line.find("\uFFFD") != std::string_view::npos || line.find('\x1A') != std::string_view::npos;
}

}  // namespace

std::vector<Line> lines_of(std::string_view bytes, const std::optional<std::string>& encoding) {
  const std::string decoded = to_utf8(bytes, encoding);
  const bool unchanged = decoded == bytes;  // Then a substitute character is the file's own.
  constexpr std::string_view byte_order_mark = "\uFEFF";
  std::string_view text = decoded;
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  if (text.ends_with('\x1A')) text.remove_suffix(1);

  std::vector<Line> lines;
  while (!text.empty()) {
    const auto raw = take_line(text), start = raw.substr(std::min(raw.find_first_not_of(" \t"), raw.size()));
    auto clean = normalised(raw);
    const bool names_separator = lines.empty() && raw.size() == 5 && raw.starts_with("sep=");  // A hint for Excel.
    const bool damaged = !clean || (!unchanged && holds_substitute(raw));
    lines.push_back(
        {.number = lines.size() + 1,
         .text = clean ? std::move(*clean) : std::string(raw),
         .comment = names_separator || start.starts_with(";;;") || start.starts_with("# ") || start.starts_with("##"),
         .hashed = start.starts_with('#'),
         .damaged = damaged});
  }
  return lines;
}

}  // namespace seq2seq
