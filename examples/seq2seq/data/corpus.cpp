#include "data/corpus.hpp"

#include <algorithm>
#include <optional>
#include <random>
#include <stdexcept>
#include <unordered_map>
#include <unordered_set>

namespace seq2seq {
namespace {

constexpr std::size_t max_line_bytes = 1 << 16;
constexpr std::string_view digits = "0123456789";
constexpr std::string_view arpabet =
    "AA AE AH AO AW AY B CH D DH EH ER EY F G HH IH IY JH K L M N NG OW OY P R S SH T TH UH UW V W Y Z ZH";
constexpr std::string_view column_names =
    "source sources src input inputs word words spelling grapheme graphemes text from question"
    " target targets tgt trg output outputs pronunciation pronunciations phoneme phonemes phones ipa arpabet"
    " transcription translation label to answer";
constexpr std::string_view source_names = "source src input", target_names = "target tgt trg output";
constexpr std::string_view formats = " Expected `source<TAB>target`, or `word PH PH ...` as in CMUdict.";

struct Line {
  std::size_t number;
  std::string text;
};

/// A fault in one line; `parse_corpus` adds the file's name.
struct BadLine : std::runtime_error {
  BadLine(std::size_t number, const std::string& cause)
      : runtime_error("line " + std::to_string(number) + ": " + cause) {}
};

template <const std::string_view& List>
bool is_listed(std::string_view word) {
  static const Pieces words = split(List);
  static const std::unordered_set<std::string_view> set(words.begin(), words.end());
  return set.contains(word);
}

std::string quoted(std::string_view text) {
  Pieces start = characters(text);
  if (start.size() <= 40) return "`" + std::string(text) + "`";
  start.resize(40);
  return "`" + join(start, "") + "...`";
}

/// `#tag<TAB>hashtag` is a pair; `# source<TAB>target` is a comment.
bool is_comment(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  if (text.starts_with(";;;") || text.starts_with("# ") || text.starts_with("##")) return true;
  return text.starts_with('#') && split(text, "\t").size() == 1;
}

/// The lines that are neither blank nor comments, whether they end in LF, CRLF or CR.
std::vector<Line> content_lines(std::string_view text, std::size_t& comments) {
  std::vector<Line> lines;
  for (std::size_t number = 1; !text.empty(); ++number) {
    const auto raw = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(raw.size());
    const bool doubled = text.starts_with("\r\r\n");  // What Python's csv module writes on Windows.
    text.remove_prefix(doubled ? 3 : text.starts_with("\r\n") ? 2 : std::min<std::size_t>(text.size(), 1));
    if (is_comment(raw)) {
      ++comments;
      continue;
    }
    if (raw.size() > max_line_bytes) {
      throw BadLine(number, "it has " + std::to_string(raw.size()) + " bytes, and the limit is " +
                                std::to_string(max_symbols) + " symbols on each side. Shorten or remove it.");
    }
    auto clean = normalised(raw);
    if (!clean) {
      throw BadLine(number, "it is not UTF-8, or holds a control character. Save the file as plain UTF-8 text.");
    }
    if (clean->find_first_not_of(" \t") != std::string::npos) lines.push_back({number, std::move(*clean)});
  }
  return lines;
}

/// Undoes the quoting that spreadsheets add: "say ""hi""" is: say "hi".
std::string unquoted(std::string field) {
  if (field.size() < 2 || field.front() != '"' || field.back() != '"') return field;
  std::string inner;
  for (std::size_t at = 1; at + 1 < field.size(); ++at) {
    if (field[at] == '"') {
      ++at;
      if (field[at] != '"' || at + 1 == field.size()) return field;
    }
    inner += field[at];
  }
  return inner;
}

/// The tab-separated fields that hold anything, with single spaces between their words.
std::vector<std::string> columns(std::string_view text) {
  std::vector<std::string> fields;
  for (const auto field : split(text, "\t")) {
    auto tidy = join(split(unquoted(join(split(field), " "))), " ");
    if (!tidy.empty()) fields.push_back(std::move(tidy));
  }
  return fields;
}

/// The blank-separated fields of a dictionary's line, up to any `# comment`.
std::vector<std::string> dictionary_fields(std::string_view text) {
  std::vector<std::string> fields;
  for (const auto& column : columns(text)) {
    for (const auto field : split(column)) {
      if (!fields.empty() && field.starts_with('#')) return fields;
      fields.emplace_back(field);
    }
  }
  return fields;
}

/// `ah0` is AH. Empty if it is not one of CMUdict's phonemes.
std::string as_arpabet(std::string_view field) {
  const bool stressed = field.size() == 3 && field[2] >= '0' && field[2] <= '2';
  auto phoneme = upper_case(stressed ? field.substr(0, 2) : field);
  return is_listed<arpabet>(phoneme) ? phoneme : "";
}

/// `read(2)` is another pronunciation of `read`.
std::string_view without_variant(std::string_view word) {
  const auto open = word.rfind('(');
  const bool numbered = open != std::string_view::npos && open > 0 && open + 2 < word.size() && word.back() == ')' &&
                        word.find_first_not_of(digits, open + 1) == word.size() - 1;
  return numbered ? word.substr(0, open) : word;
}

bool is_header(std::string_view text) {
  const auto lower = lower_case(text);
  const auto names = split(lower, " \t_-#:()\"");
  return names.size() >= 2 && std::ranges::all_of(names, [](auto name) { return is_listed<column_names>(name); });
}

/// The text between tabs, empty or not.
Pieces cells(std::string_view text) {
  Pieces found;
  for (std::size_t first = 0; first <= text.size(); first += found.back().size() + 1) {
    found.push_back(text.substr(first, text.find('\t', first) - first));
  }
  return found;
}

template <const std::string_view& Names>
std::optional<std::size_t> column_called(const Pieces& header) {
  const auto named = [](std::string_view cell) { return is_listed<Names>(lower_case(join(split(cell, " \""), " "))); };
  if (std::ranges::count_if(header, named) != 1) return std::nullopt;
  return static_cast<std::size_t>(std::ranges::find_if(header, named) - header.begin());
}

/// Where a header says which columns are the source and the target, leaves only those two, in that order.
void select_columns(std::vector<Line>& lines) {
  const std::string first_line = lines.at(0).text;
  const Pieces header = cells(first_line);
  const auto source = column_called<source_names>(header), target = column_called<target_names>(header);
  if (!source || !target || (*source == 0 && *target == 1 && columns(first_line).size() == 2)) return;
  for (Line& line : lines) {
    const Pieces row = cells(line.text);
    if (row.size() <= std::max(*source, *target) || columns(line.text).size() > header.size()) {
      throw BadLine(line.number, quoted(line.text) + " has " + std::to_string(row.size()) +
                                     " tab-separated field(s), and the header has " + std::to_string(header.size()) +
                                     ".");
    }
    line.text = join({row[*source], row[*target]}, "\t");
  }
}

struct Layout {
  bool arpabet, tabs;
  [[nodiscard]] Unit unit() const { return arpabet || !tabs ? Unit::phoneme : Unit::character; }
};

/// By vote, so that a faulty line is reported as one and does not change how the others are read.
Layout layout_of(const std::vector<Line>& lines) {
  std::size_t voters = 0, arpabet_lines = 0, tabbed_lines = 0;
  for (std::size_t at = 0; at < lines.size(); at += lines.size() / 1000 + 1, ++voters) {
    const auto fields = dictionary_fields(lines[at].text);
    const auto known = [](const std::string& field) { return !as_arpabet(field).empty(); };
    const bool tabbed = columns(lines[at].text).size() > 1;
    const std::size_t telling = tabbed ? 3 : 2;  // `text<TAB>y` is a label, although Y is a phoneme.
    arpabet_lines += fields.size() >= telling && std::all_of(fields.begin() + 1, fields.end(), known) ? 1U : 0U;
    tabbed_lines += tabbed ? 1U : 0U;
  }
  return {.arpabet = 2 * arpabet_lines > voters, .tabs = tabbed_lines > 0 && 2 * tabbed_lines >= voters};
}

using TextPair = std::pair<std::string, std::string>;

TextPair dictionary_pair(const Line& line, Layout layout) {
  const auto fields = dictionary_fields(line.text);
  if (fields.size() < 2) throw BadLine(line.number, quoted(line.text) + " has no target." + std::string(formats));
  std::string target;
  for (auto field = fields.begin() + 1; field != fields.end(); ++field) {
    const auto phoneme = layout.arpabet ? as_arpabet(*field) : *field;
    if (phoneme.empty() || phoneme.find_first_of(",;\"") != std::string::npos) {
      throw BadLine(line.number, quoted(*field) + " is not a phoneme." + std::string(formats));
    }
    target += (target.empty() ? "" : " ") + phoneme;
  }
  if (fields[0].find_first_of(",;|", 1) != std::string::npos) {
    throw BadLine(line.number, quoted(fields[0]) + " looks like two columns, not a word." + std::string(formats));
  }
  return {lower_case(without_variant(fields[0])), target};
}

TextPair tabbed_pair(const Line& line) {
  auto fields = columns(line.text);
  if (fields.size() != 2) {
    throw BadLine(line.number, quoted(line.text) + " has " + std::to_string(fields.size()) +
                                   " tab-separated field(s) with text. Expected two: `source<TAB>target`.");
  }
  return {std::move(fields[0]), std::move(fields[1])};
}

void check_length(const Line& line, const char* side, std::size_t length) {
  if (length <= max_symbols) return;
  throw BadLine(line.number, std::string("the ") + side + " has " + std::to_string(length) +
                                 " symbols, and the limit is " + std::to_string(max_symbols) +
                                 ". Shorten or remove it.");
}

void add_entries(Corpus& corpus, std::string_view text) {
  auto lines = content_lines(text, corpus.skipped_lines);
  if (!lines.empty()) select_columns(lines);
  if (!lines.empty() && is_header(lines[0].text)) {
    const std::string header = lines[0].text;  // Files that were joined repeat it.
    corpus.skipped_lines += std::erase_if(lines, [&](const Line& line) { return line.text == header; });
  }
  const Layout layout = layout_of(lines);
  corpus.unit = layout.unit();
  std::unordered_map<std::string, std::size_t> entry_of;
  for (const Line& line : lines) {
    auto [source, target] = corpus.unit == Unit::phoneme ? dictionary_pair(line, layout) : tabbed_pair(line);
    check_length(line, "source", characters(source).size());
    check_length(line, "target", symbols(target, corpus.unit).size());
    const auto [found, is_new] = entry_of.try_emplace(source, corpus.entries.size());
    if (is_new) corpus.entries.push_back({std::move(source), {}, line.number});
    corpus.entries[found->second].targets.push_back(std::move(target));
  }
}

}  // namespace

Pieces symbols(std::string_view text, Unit unit) { return unit == Unit::phoneme ? split(text) : characters(text); }

Corpus parse_corpus(std::string name, std::string bytes) {
  Corpus corpus{.name = std::move(name)};
  try {
    add_entries(corpus, to_utf8(std::move(bytes)));
  } catch (const BadLine& fault) {
    throw std::runtime_error(corpus.name + ", " + fault.what());
  }
  if (corpus.entries.empty()) throw std::runtime_error(corpus.name + " holds no pairs." + std::string(formats));
  return corpus;
}

Corpus generated_corpus() {
  std::mt19937 random;  // NOLINT(bugprone-random-generator-seed): every rank must make the same task.
  std::string text;
  for (int count = 0; count < 30000; ++count) {
    std::string word(4 + random() % 6, ' ');
    for (char& letter : word) letter = static_cast<char>('a' + random() % 26);
    text.append(word).append("\t").append(word.rbegin(), word.rend()).append("\n");
  }
  return parse_corpus("the generated task", std::move(text));
}

}  // namespace seq2seq
