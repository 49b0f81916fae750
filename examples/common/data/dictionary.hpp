/// @file
/// What a line of a pronunciation dictionary looks like, in CMUdict's alphabet (ARPAbet) or any other, and what it
/// says.
#pragma once

#include <string>
#include <utility>

#include "data/table.hpp"

namespace seq2seq {

using TextPair = std::pair<std::string, std::string>;

/// A word, and after it only ARPAbet.
bool is_arpabet_entry(const TableRow& row);

/// A word, and after it short symbols, about as many as it has letters. Blanks do as well as a column.
bool may_be_entry(const TableRow& row);

/// The same, in two columns, with symbols too short to be words.
bool is_clearly_entry(const TableRow& row);

struct DictionaryStyle {
  bool arpabet;
  bool columns;         ///< The word has a column to itself, so it may hold blanks.
  bool guessed;         ///< Nobody said that this is a dictionary, so a line that looks otherwise is a fault.
  bool original_rules;  ///< Blanks end the word wherever ARPAbet follows.
};

/// The word and its phonemes.
TextPair dictionary_pair(const TableRow& row, DictionaryStyle style);

}  // namespace seq2seq
