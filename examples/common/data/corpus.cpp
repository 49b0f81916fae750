#include "data/corpus.hpp"

#include <algorithm>
#include <stdexcept>
#include <unordered_map>
#include <utility>

#include "data/columns.hpp"
#include "data/dictionary.hpp"
#include "data/layout.hpp"

namespace seq2seq {
namespace {

constexpr std::size_t max_line_bytes = 1 << 16;

enum class Entries { by_source, by_line };

void check_length(std::size_t line, const char* side, std::size_t length) {
  if (length <= max_symbols) return;
  throw BadLine(line, std::string("the ") + side + " has " + std::to_string(length) + " symbols, and the limit is " +
                          std::to_string(max_symbols) + ". Shorten or remove it.");
}

void check_sizes(const std::vector<Line>& lines) {
  for (const Line& line : lines) {
    if (line.text.size() <= max_line_bytes || line.comment || line.hashed || line.damaged) continue;
    throw BadLine(line.number, "it has " + std::to_string(line.text.size()) + " bytes, and the limit is " +
                                   std::to_string(max_line_bytes) + ". Shorten or remove it.");
  }
}

/// A few lines with a stray byte are skipped. More of them mean that the file has another encoding.
void report_damage(const Table& table, Corpus& corpus) {
  const std::size_t count = table.damaged.size();
  if (count == 0) return;
  const std::string fault = "a control character, or a byte that is not " + corpus.reading.encoding.value_or("UTF-8");
  const std::string remedy = "If the file has another encoding, name it, as in --encoding windows-1252.";
  if (count > std::max<std::size_t>(1, table.rows.size() / 100) || count >= table.rows.size()) {
    throw BadLine(table.damaged.front(),
                  "it holds " + fault + " (" + std::to_string(count) + " line(s) in all). " + remedy);
  }
  corpus.damaged_line = table.damaged.front();
  std::string numbers;
  for (std::size_t i = 0; i < std::min<std::size_t>(count, 10); ++i) {
    numbers += (i > 0 ? ", " : "") + std::to_string(table.damaged[i]);
  }
  corpus.notes.push_back("Skipped " + std::to_string(count) + " line(s) with " + fault + ": line " + numbers +
                         (count > 10 ? " and more. " : ". ") + remedy);
}

/// Takes lines such as `#HASH-MARK HH AE1 M AA2 R K` back from the comments.
void add_hashed_words(Table& table, bool arpabet) {
  std::vector<TableRow> comments;
  for (TableRow& row : table.hashed) {
    ((arpabet ? is_arpabet_entry(row) : may_be_entry(row)) ? table.rows : comments).push_back(std::move(row));
  }
  table.hashed = std::move(comments);
  std::ranges::sort(table.rows, {}, &TableRow::line);
}

TextPair text_pair(const TableRow& row) {
  const Pieces cells = row.filled();
  if (cells.size() != 2) refuse_columns(row);
  return {std::string(cells[0]), std::string(cells[1])};
}

std::string describe_reading(const Corpus& corpus, std::string_view separator, Entries entries) {
  const Entry& first = corpus.entries.front();
  const std::string columns = separator == "\t" ? "" : excerpt(separator) + " between columns";
  std::string text = columns.empty() ? "" : "Read with " + columns + ". ";
  if (entries == Entries::by_source) {
    text = "Read with" + as_flags(corpus.reading) + (columns.empty() ? "" : " and " + columns) + ", so a target is " +
           (corpus.unit() == Unit::phoneme ? "phonemes. " : "characters. ");
  }
  return text + "The first pair, on line " + std::to_string(first.line) + ", is " + excerpt(first.source) + " -> " +
         excerpt(first.targets.front()) + ".";
}

/// Real text may start as a comment does. Above the first pair, such a line is rather a header.
void keep_commented_pairs(std::vector<Line>& lines, Corpus& corpus) {
  bool begun = false, told = false;
  for (Line& line : lines) {
    if (split(line.text, "\t").size() < 2) continue;
    if (begun && std::exchange(line.comment, false) && !std::exchange(told, true)) {
      corpus.notes.push_back("A line with a tab is a pair even if it starts like a comment, as line " +
                             std::to_string(line.number) + " does.");
    }
    begun = begun || !line.comment;
  }
}

/// Sentences have commas and spaces of their own, so those separate columns only if a header or a flag says so.
void require_tabs(const Table& table, const Reading& reading) {
  if (table.rows.empty()) return;
  const TableRow& first = table.rows.front();
  const bool by_tabs = table.separator == "\t";
  if (first.text().starts_with('{') && !(by_tabs && has_columns(table.rows)))
    throw BadLine(first.line, "it looks like JSON. Expected `source<TAB>target`.");
  if (by_tabs || reading.columns.chosen() || is_header(first)) return;
  throw BadLine(first.line, "it has no tab. Expected `source<TAB>target`. If " + excerpt(table.separator) +
                                " separates the columns, give --source-columns 1 --target-column 2.");
}

Table table_of(std::string_view bytes, Corpus& corpus, Entries entries) {
  auto lines = lines_of(bytes, corpus.reading.encoding);
  if (entries == Entries::by_line) keep_commented_pairs(lines, corpus);
  check_sizes(lines);
  Table table = find_table(lines, corpus.reading);
  if (entries == Entries::by_line) require_tabs(table, corpus.reading);
  return table;
}

void add_entries(Corpus& corpus, Table table, Entries entries) {
  Reading& reading = corpus.reading;
  report_damage(table, corpus);
  if (!table.quoting.empty()) corpus.notes.push_back(table.quoting);
  const std::size_t headers = select_columns(table.rows, reading);
  const DictionaryStyle style{.arpabet = reading.arpabet.value_or(share_of(table.rows, is_arpabet_entry) > 0.5),
                              .columns = has_columns(table.rows),
                              .guessed = !reading.format,
                              .original_rules = reading.original_rules};
  if (!reading.format) reading.format = find_format(table.rows, style.arpabet, reading.original_rules);
  const bool dictionary = reading.format == Format::dictionary;
  reading.arpabet = dictionary ? std::optional(style.arpabet) : std::nullopt;
  if (dictionary && !style.columns && !reading.original_rules) add_hashed_words(table, style.arpabet);
  corpus.skipped_lines = table.comments + table.hashed.size() + headers;

  std::unordered_map<std::string, std::size_t> entry_of;
  for (const TableRow& row : table.rows) {
    auto [source, target] = dictionary ? dictionary_pair(row, style) : text_pair(row);
    if (entries == Entries::by_line) {
      corpus.entries.push_back({std::move(source), {std::move(target)}, row.line});
      continue;
    }
    check_length(row.line, "source", characters(source).size());
    check_length(row.line, "target", symbols(target, corpus.unit()).size());
    const auto [found, is_new] = entry_of.try_emplace(source, corpus.entries.size());
    if (is_new) corpus.entries.push_back({std::move(source), {}, row.line});
    corpus.entries[found->second].targets.push_back(std::move(target));
  }
  if (corpus.entries.empty()) {
    throw std::runtime_error(corpus.name + " holds no pairs. Expected `source<TAB>target`" +
                             (entries == Entries::by_line ? "." : ", or `word PH PH ...` as in CMUdict."));
  }
  corpus.notes.insert(corpus.notes.begin(), describe_reading(corpus, table.separator, entries));
}

Corpus parse(std::string name, std::string_view bytes, Reading reading, Entries entries) {
  Corpus corpus{.name = std::move(name), .reading = std::move(reading)};
  try {
    add_entries(corpus, table_of(bytes, corpus, entries), entries);
  } catch (const BadLine& fault) {
    throw std::runtime_error(corpus.name + ", " + fault.what());
  }
  return corpus;
}

}  // namespace

Pieces symbols(std::string_view text, Unit unit) { return unit == Unit::phoneme ? split(text) : characters(text); }

Corpus parse_corpus(std::string name, std::string_view bytes, Reading reading) {
  return parse(std::move(name), bytes, std::move(reading), Entries::by_source);
}

Corpus parse_pairs(std::string name, std::string_view bytes, Reading reading) {
  reading.format = Format::pairs;
  return parse(std::move(name), bytes, std::move(reading), Entries::by_line);
}

std::string remarks_on(const Corpus& corpus) {
  std::string text;
  if (corpus.skipped_lines > 0)
    text = " (skipped " + std::to_string(corpus.skipped_lines) + " comment or header lines)";
  for (const std::string& note : corpus.notes) text += "\n  " + note;
  return text;
}

}  // namespace seq2seq
