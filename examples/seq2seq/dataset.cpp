#include "dataset.hpp"

#include <algorithm>
#include <random>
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
      for (const auto symbol : symbols(target, corpus.unit())) targets.insert(symbol);
    }
    if (std::max(sources.size(), targets.size()) > max_alphabet) {
      throw std::runtime_error(corpus.name + ", line " + std::to_string(entry.line) + ": the limit of " +
                               std::to_string(max_alphabet) +
                               " distinct symbols is passed. Are the columns split by tabs?");
    }
  }
  return {{Unit::character, sorted(sources)}, {corpus.unit(), sorted(targets)}};
}

void require_same_unit(const Alphabets& alphabets, const Corpus& corpus) {
  if (alphabets.target.unit() == corpus.unit()) return;
  throw std::runtime_error(corpus.name +
                           " and the saved model differ: one has phonemes for targets, the other text. "
                           "Leave out --format, or train without --init.");
}

/// Counts the test words of one kind.
struct Tally {
  const char* kind;
  std::size_t count = 0, first_line = 0;

  void add(bool belongs, const Entry& entry) {
    if (belongs && count++ == 0) first_line = entry.line;
  }
};

}  // namespace

Alphabet::Alphabet(Unit unit, std::vector<std::string> symbols) : unit_(unit), symbols_(std::move(symbols)) {
  int token = first_symbol;
  for (const auto& symbol : symbols_) tokens_.emplace(symbol, token++);
}

Tokens Alphabet::encode(std::string_view text) const {
  Tokens tokens;
  for (const auto symbol : seq2seq::symbols(text, unit_)) {
    const auto found = tokens_.find(std::string(symbol));
    tokens.push_back(found == tokens_.end() ? unknown_token : found->second);
  }
  return tokens;
}

std::string Alphabet::decode(std::span<const int> tokens) const {
  Pieces pieces;
  for (const int token : tokens) pieces.emplace_back(symbols_.at(static_cast<std::size_t>(token - first_symbol)));
  return join(pieces, unit_ == Unit::phoneme ? " " : "");
}

Corpus generated_corpus() {
  std::mt19937 random;  // NOLINT(bugprone-random-generator-seed): every rank must make the same task.
  std::string text;
  for (int count = 0; count < 30000; ++count) {
    std::string word(4 + random() % 6, ' ');
    for (char& letter : word) letter = static_cast<char>('a' + random() % 26);
    text.append(word).append("\t").append(word.rbegin(), word.rend()).append("\n");
  }
  return parse_corpus("the generated task", text);
}

Dataset::Dataset(Corpus corpus, std::optional<Alphabets> known, bool hold_out)
    : alphabets(known ? std::move(*known) : alphabets_of(corpus)) {
  require_same_unit(alphabets, corpus);
  for (Entry& entry : corpus.entries) {
    const auto encode = [&](const Alphabet& alphabet, const std::string& text) {
      Tokens tokens = alphabet.encode(text);
      const auto unknown = static_cast<std::size_t>(std::ranges::find(tokens, unknown_token) - tokens.begin());
      if (unknown == tokens.size()) return tokens;
      throw std::runtime_error(corpus.name + ", line " + std::to_string(entry.line) +
                               ": the saved model has no symbol " + excerpt(symbols(text, alphabet.unit())[unknown]) +
                               ". Remove the entry, or train without --init.");
    };
    const bool held_out = hold_out && is_test_word(entry.source);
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

std::vector<std::string> Dataset::add_test_file(Corpus corpus, std::size_t positions) {
  require_same_unit(alphabets, corpus);
  std::unordered_set<std::uint64_t> trained;
  for (std::size_t i = 0; i < train.size(); ++i) trained.insert(Hash().add(train.sources[i]).value);
  Tally seen{"are among the training pairs too"}, foreign{"have a symbol that the model lacks"},
      overlong{"are longer than the model can read or write"};
  for (Entry& entry : corpus.entries) {
    Tokens source = alphabets.source.encode(entry.source);
    const Tokens target = alphabets.target.encode(entry.targets.front());
    seen.add(trained.contains(Hash().add(source).value), entry);
    foreign.add(std::ranges::count(source, unknown_token) + std::ranges::count(target, unknown_token) > 0, entry);
    overlong.add(std::max(source.size(), target.size() + 1) > positions, entry);
    source.resize(std::min(source.size(), positions));
    test_sources.push_back(source);
    test.push_back(std::move(entry));
  }
  std::vector<std::string> notes;
  for (const Tally& tally : {seen, foreign, overlong}) {
    if (tally.count == 0) continue;
    notes.push_back(std::to_string(tally.count) + " test word(s) " + tally.kind + ", the first on line " +
                    std::to_string(tally.first_line) + ". They are scored all the same.");
  }
  return notes;
}

}  // namespace seq2seq
