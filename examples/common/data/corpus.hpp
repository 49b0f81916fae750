/// @file
/// Reads a pronunciation dictionary or pairs of texts. A file as people really save it gives the clean file's entries,
/// or an error with the line and the cause.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "data/reading.hpp"
#include "data/text.hpp"

namespace seq2seq {

inline constexpr std::size_t max_symbols = 256;  ///< In one source or one target.
inline constexpr std::size_t max_corpus_mebibytes = 256;

/// What a target is made of. A source is always made of characters.
enum class Unit { phoneme, character };

Pieces symbols(std::string_view text, Unit unit);

struct Entry {
  std::string source;
  std::vector<std::string> targets;  ///< Every right answer.
  std::size_t line = 0;              ///< Where the source first stands.
};

struct Corpus {
  std::string name;
  Reading reading{};                 ///< With the format that was found.
  std::vector<Entry> entries{};      ///< In file order.
  std::size_t skipped_lines = 0;     ///< Comments and headers.
  std::size_t damaged_line = 0;      ///< The first that was left out for a stray byte, if any was.
  std::vector<std::string> notes{};  ///< Sentences that say how it was read, and what was left out.

  [[nodiscard]] Unit unit() const { return reading.format == Format::dictionary ? Unit::phoneme : Unit::character; }
};

/// An entry for each distinct source.
Corpus parse_corpus(std::string name, std::string_view bytes, Reading reading = {});

/// An entry for each pair of texts, for a model that has its own tokens and its own limit on them.
Corpus parse_pairs(std::string name, std::string_view bytes, Reading reading = {});

/// What follows a file's name and size in the output.
std::string remarks_on(const Corpus& corpus);

}  // namespace seq2seq
