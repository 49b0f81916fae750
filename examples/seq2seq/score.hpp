/// @file
/// Error rates. Each prediction is held against the closest of its entry's right answers.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "data/corpus.hpp"

namespace seq2seq {

/// Both are NaN if there was nothing to score.
struct Score {
  double symbol_error_rate;  ///< Edits per phoneme (PER) or character (CER).
  double word_error_rate;    ///< Edits per word. A whole pronunciation is one word.
};

std::size_t edit_distance(const Pieces& from, const Pieces& to);

Score score(const std::vector<Entry>& entries, const std::vector<std::string>& predictions, Unit unit);

}  // namespace seq2seq
