/// @file
/// Unicode as people save it. Everything past `to_utf8` is UTF-8, and everything past `normalised` is NFC.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace seq2seq {

using Pieces = std::vector<std::string_view>;

/// With no `encoding` the bytes are UTF-8, or what their byte-order mark says. Those that are malformed become U+FFFD,
/// or U+001A in some East Asian encodings. Throws if there is no such encoding.
std::string to_utf8(std::span<const char> bytes, const std::optional<std::string>& encoding);

/// Composes accents, makes every kind of space a plain one and drops invisible marks. Tabs stay.
/// Gives nothing if `line` holds another control character.
std::optional<std::string> normalised(std::string_view line);

std::string lower_case(std::string_view text);
std::string upper_case(std::string_view text);

/// How long `text` is as a word. Accents and marks of tone or length add nothing, and a sign for a syllable adds three.
std::size_t letter_count(std::string_view text);

/// The code points of `text`.
Pieces characters(std::string_view text);

/// The runs of `text` between `separators`; none is empty.
Pieces split(std::string_view text, std::string_view separators = " \t");

std::string join(const Pieces& pieces, std::string_view separator);

/// With `to` in place of each `from`.
std::string replaced(std::string_view text, std::string_view from, std::string_view to);

/// The start of `text` in backticks, for a message.
std::string excerpt(std::string_view text);

}  // namespace seq2seq
