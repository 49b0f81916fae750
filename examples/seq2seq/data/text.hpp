/// @file
/// Unicode as people save it. Everything past `to_utf8` is UTF-8, and everything past `normalised` is valid NFC.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace seq2seq {

using Pieces = std::vector<std::string_view>;

/// Drops a byte-order mark, and converts UTF-16 (a spreadsheet's "Unicode text") where the mark announces it.
std::string to_utf8(std::string bytes);

/// Composes accents, makes every kind of space a plain one and drops invisible marks. Tabs stay.
/// Gives nothing if `line` is not UTF-8 text.
std::optional<std::string> normalised(std::string_view line);

std::string lower_case(std::string_view text);
std::string upper_case(std::string_view text);

/// The code points of `text`.
Pieces characters(std::string_view text);

/// The runs of `text` between `separators`; none is empty.
Pieces split(std::string_view text, std::string_view separators = " \t");

std::string join(const Pieces& pieces, std::string_view separator);

}  // namespace seq2seq
