/// @file
/// A corpus as token numbers, split into training pairs and test words. Without a test file, a source is a test word
/// if its FNV-1a hash is 0 modulo 10, so the split depends on neither the file's order nor its other lines.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "architecture.hpp"
#include "data/corpus.hpp"
#include "data/tokens.hpp"

namespace seq2seq {

/// Numbers symbols in the order given, after the special tokens.
class Alphabet {
 public:
  Alphabet(Unit unit, std::vector<std::string> symbols);

  [[nodiscard]] Unit unit() const { return unit_; }
  [[nodiscard]] const std::vector<std::string>& symbols() const { return symbols_; }
  [[nodiscard]] int size() const { return first_symbol + static_cast<int>(symbols_.size()); }

  /// A symbol that it lacks becomes `unknown_token`.
  [[nodiscard]] Tokens encode(std::string_view text) const;
  [[nodiscard]] std::string decode(std::span<const int> tokens) const;

 private:
  Unit unit_;
  std::vector<std::string> symbols_;
  std::unordered_map<std::string, int> tokens_;
};

struct Alphabets {
  Alphabet source, target;
};

/// A task that needs no file and is learnt in seconds: spelling made-up words backwards.
Corpus generated_corpus();

struct Dataset {
  /// Uses `known` alphabets, a saved model's, if there are any.
  explicit Dataset(Corpus corpus, std::optional<Alphabets> known = {}, bool hold_out = true);

  /// Makes every entry a test word, whatever its symbols and length, so that the model does not depend on the test
  /// file. Gives sentences on what bears on the score.
  std::vector<std::string> add_test_file(Corpus corpus, std::size_t positions);

  Alphabets alphabets;
  Pairs train;
  Sequences test_sources;
  std::vector<Entry> test;
  std::size_t longest = 0;  ///< The most positions that any source or target needs.
  std::size_t longest_line = 0;
};

}  // namespace seq2seq
