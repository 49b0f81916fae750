#include "data/dictionary.hpp"

#include <algorithm>
#include <unordered_set>

#include "data/columns.hpp"

namespace seq2seq {
namespace {

constexpr std::string_view arpabet_phonemes =
    "AA AE AH AO AW AY B CH D DH EH ER EY F G HH IH IY JH K L M N NG OW OY P R S SH T TH UH UW V W Y Z ZH";
constexpr std::string_view digits = "0123456789";

/// `ah0` is AH. Empty if it is not one of CMUdict's phonemes.
std::string as_arpabet(std::string_view symbol) {
  static const Pieces listed = split(arpabet_phonemes);
  static const std::unordered_set<std::string_view> phonemes(listed.begin(), listed.end());
  const bool stressed = symbol.size() == 3 && symbol[2] >= '0' && symbol[2] <= '2';
  auto phoneme = upper_case(stressed ? symbol.substr(0, 2) : symbol);
  return phonemes.contains(phoneme) ? phoneme : "";
}

/// `read(2)` is another pronunciation of `read`.
std::string_view without_variant(std::string_view word) {
  const auto open = word.rfind('(');
  const bool numbered = open != std::string_view::npos && open > 0 && open + 2 < word.size() && word.back() == ')' &&
                        word.find_first_not_of(digits, open + 1) == word.size() - 1;
  return numbered ? word.substr(0, open) : word;
}

bool holds_separator(std::string_view word) { return word.find_first_of(",;|", 1) != std::string_view::npos; }

/// Not a word, a separator of columns or a probability.
bool may_be_phoneme(std::string_view symbol) {
  const bool decimal = symbol.size() > 2 && symbol[1] == '.' && digits.find(symbol[0]) != std::string_view::npos;
  return letter_count(symbol) <= 3 && symbol.find_first_of(",;") == std::string_view::npos && symbol != "|||" &&
         !decimal;
}

struct Fields {
  std::string_view word;
  Pieces symbols;
};

bool starts_with_hash(std::string_view symbol) { return symbol.starts_with('#'); }

/// The first blank ends the word, and `#` the symbols.
Fields blank_separated(const TableRow& row) {
  Pieces all;
  for (const std::string& cell : row.cells) {
    for (const auto field : split(cell)) all.push_back(field);
  }
  if (all.empty()) return {};
  return {all.front(), {all.begin() + 1, std::find_if(all.begin() + 1, all.end(), starts_with_hash)}};
}

/// Outside ARPAbet, `#` is also the usual mark between words. It starts a comment only if words follow.
Fields in_two_columns(const Pieces& cells, bool arpabet) {
  Fields fields{cells[0], split(cells[1])};
  const auto hash = std::ranges::find_if(fields.symbols, starts_with_hash);
  if (arpabet || !std::all_of(hash, fields.symbols.end(), may_be_phoneme)) {
    fields.symbols.erase(hash, fields.symbols.end());
  }
  return fields;
}

/// The cells with text, up to any after the second that is a comment.
Pieces entry_cells(const TableRow& row) {
  Pieces cells = row.filled();
  if (cells.size() > 2 && starts_with_hash(cells[2])) cells.resize(2);
  return cells;
}

Fields likely_fields(const TableRow& row) {
  const Pieces cells = entry_cells(row);
  return cells.size() == 2 ? in_two_columns(cells, false) : blank_separated(row);
}

}  // namespace

bool is_arpabet_entry(const TableRow& row) {
  const Pieces symbols = blank_separated(row).symbols;
  const std::size_t telling = row.filled().size() > 1 ? 2 : 1;  // `text<TAB>y` is a label, although Y is a phoneme.
  return symbols.size() >= telling && std::ranges::none_of(symbols, [](auto each) { return as_arpabet(each).empty(); });
}

bool may_be_entry(const TableRow& row) {
  const auto [word, symbols] = likely_fields(row);
  if (holds_separator(word)) return false;
  if (is_arpabet_entry(row)) return true;
  if (row.filled().size() == 1 && letter_count(word) == 1) return false;  // It may be a pronunciation without its word.
  // Numbers and formulas are short symbols too. IPA's marks of tone are not letters, but neither are they ASCII.
  const auto is_sound = [](std::string_view symbol) {
    return letter_count(symbol) > 0 || characters(symbol).size() < symbol.size();
  };
  return symbols.size() > 1 && 3 * symbols.size() >= characters(word).size() &&
         std::ranges::all_of(symbols, may_be_phoneme) &&
         2 * std::ranges::count_if(symbols, is_sound) > std::ssize(symbols);
}

bool is_clearly_entry(const TableRow& row) {
  if (entry_cells(row).size() != 2 || !may_be_entry(row)) return false;
  const auto [word, symbols] = likely_fields(row);
  const std::size_t words = split(word).size();
  const bool spelt_out = words > 1 && characters(word).size() < 2 * words;
  return words <= 4 && !spelt_out && letter_count(join(symbols, "")) <= 2 * symbols.size();
}

TextPair dictionary_pair(const TableRow& row, DictionaryStyle style) {
  const Pieces cells = entry_cells(row);
  const bool in_columns = style.columns && cells.size() == 2 && !(style.arpabet && starts_with_hash(cells[1])) &&
                          !(style.original_rules && is_arpabet_entry(row));
  const bool lacks_word = cells.size() == 1 && row.cells.front().empty() && !style.original_rules;
  const bool is_uneven = !in_columns && !style.arpabet && (cells.size() > 2 || !may_be_entry(row));
  if (style.columns && (lacks_word || is_uneven)) refuse_columns(row);
  const auto [word, symbols] = in_columns ? in_two_columns(cells, style.arpabet) : blank_separated(row);
  if (symbols.empty()) throw BadLine(row.line, excerpt(row.text()) + " has no target. Add its phonemes, or remove it.");

  const auto refuse = [&](std::string_view part, const char* fault) {
    throw BadLine(row.line, excerpt(part) + fault +
                                " Mend the line, or say what the file is with --format dictionary or --format pairs.");
  };
  if (style.guessed && !in_columns && holds_separator(word)) refuse(word, " looks like two columns, not a word.");
  std::string target;
  for (const auto symbol : symbols) {
    const std::string known = style.arpabet ? as_arpabet(symbol) : "";
    const bool odd =
        style.arpabet ? known.empty() : !in_columns && symbol.find_first_of(",;") != std::string_view::npos;
    if (odd && cells.size() > 2) refuse_columns(row);
    if (odd && style.guessed) refuse(symbol, " is not a phoneme.");
    target.append(target.empty() ? "" : " ").append(known.empty() ? symbol : known);
  }
  return {lower_case(without_variant(word)), target};
}

}  // namespace seq2seq
