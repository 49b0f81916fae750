#include "data/dataset.hpp"

#include <algorithm>
#include <stdexcept>
#include <unordered_set>

#include "data/hash.hpp"

namespace seq2seq {
namespace {

constexpr std::size_t max_alphabet = 20000;

bool is_test_word(std::string_view source) { return Hash().add(source).value % 10 == 0; }

std::vector<std::string> sorted(const std::unordered_set<std::string_view>& set) {
  std::vector<std::string> symbols(set.begin(), set.end());
  std::ranges::sort(symbols);
  return symbols;
}

Alphabets alphabets_of(const Corpus& corpus) {
  std::unordered_set<std::string_view> sources, targets;
  for (const Entry& entry : corpus.entries) {
    for (const auto symbol : characters(entry.source)) sources.insert(symbol);
    for (const auto& target : entry.targets) {
      for (const auto symbol : symbols(target, corpus.unit)) targets.insert(symbol);
    }
    if (std::max(sources.size(), targets.size()) > max_alphabet) {
      throw std::runtime_error(corpus.name + ", line " + std::to_string(entry.line) + ": the limit of " +
                               std::to_string(max_alphabet) +
                               " distinct symbols is passed. Are the columns split by tabs?");
    }
  }
  return {{Unit::character, sorted(sources)}, {corpus.unit, sorted(targets)}};
}

}  // namespace

Alphabet::Alphabet(Unit unit, std::vector<std::string> symbols) : unit_(unit), symbols_(std::move(symbols)) {
  int token = first_symbol;
  for (const auto& symbol : symbols_) tokens_.emplace(symbol, token++);
}

Tokens Alphabet::encode(std::string_view text) const {
  Tokens tokens;
  for (const auto symbol : seq2seq::symbols(text, unit_)) {
    const auto found = tokens_.find(std::string(symbol));
    if (found == tokens_.end()) throw std::out_of_range(std::string(symbol));
    tokens.push_back(found->second);
  }
  return tokens;
}

std::string Alphabet::decode(std::span<const int> tokens) const {
  Pieces pieces;
  for (const int token : tokens) pieces.emplace_back(symbols_.at(static_cast<std::size_t>(token - first_symbol)));
  return join(pieces, unit_ == Unit::phoneme ? " " : "");
}

Dataset::Dataset(Corpus corpus, std::optional<Alphabets> known)
    : alphabets(known ? std::move(*known) : alphabets_of(corpus)) {
  if (alphabets.target.unit() != corpus.unit) {
    throw std::runtime_error(corpus.name +
                             " and the saved model differ: one has phonemes for targets, the other text.");
  }
  for (Entry& entry : corpus.entries) {
    const auto encode = [&](const Alphabet& alphabet, const std::string& text) {
      try {
        return alphabet.encode(text);
      } catch (const std::out_of_range& symbol) {
        throw std::runtime_error(corpus.name + ", line " + std::to_string(entry.line) +
                                 ": the saved model has no symbol `" + symbol.what() +
                                 "`. Remove the entry, or train without --init.");
      }
    };
    const bool held_out = is_test_word(entry.source);
    const Tokens source = encode(alphabets.source, entry.source);
    for (const auto& text : entry.targets) {
      const Tokens target = encode(alphabets.target, text);
      if (const std::size_t needed = std::max(source.size(), target.size() + 1); needed > longest) {
        longest = needed;
        longest_line = entry.line;
      }
      if (held_out) continue;
      train.sources.push_back(source);
      train.targets.push_back(target);
    }
    if (!held_out) continue;
    test_sources.push_back(source);
    test.push_back(std::move(entry));
  }
}

}  // namespace seq2seq
