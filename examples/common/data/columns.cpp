#include "data/columns.hpp"

#include <algorithm>
#include <optional>
#include <string>

namespace seq2seq {
namespace {

constexpr std::string_view other_names =
    "sources inputs text from question targets outputs translation label to answer";
constexpr std::string_view source_names = "source src input", target_names = "target tgt trg output";
constexpr std::string_view word_names = "word words spelling grapheme graphemes";
constexpr std::string_view phoneme_names =
    "pronunciation pronunciations phoneme phonemes phones ipa arpabet transcription";

bool is_among(std::string_view names, std::string_view name) { return std::ranges::count(split(names), name) > 0; }

std::optional<std::size_t> column_called(std::string_view names, const TableRow& header) {
  const auto named = [&](const std::string& cell) {
    return is_among(names, lower_case(join(split(cell, " \""), " ")));
  };
  if (std::ranges::count_if(header.cells, named) != 1) return std::nullopt;
  return static_cast<std::size_t>(std::ranges::find_if(header.cells, named) - header.cells.begin()) + 1;
}

Columns columns_called(std::string_view sources, std::string_view targets, const TableRow& header) {
  const auto source = column_called(sources, header), target = column_called(targets, header);
  return source && target ? Columns{{*source}, target} : Columns{};
}

Columns columns_named_by(const TableRow& header, bool original_rules) {
  const Columns named = columns_called(source_names, target_names, header);
  return named.chosen() || original_rules ? named : columns_called(word_names, phoneme_names, header);
}

/// A side that was not chosen is the header's, or else the first column that the other side leaves.
Columns completed(Columns columns, const Columns& named) {
  const auto is_free = [&](std::size_t column) {
    return column != columns.target && std::ranges::count(columns.source, column) == 0;
  };
  const auto free_column = [&](std::size_t preferred) {
    if (is_free(preferred)) return preferred;
    std::size_t column = 1;
    while (!is_free(column)) ++column;
    return column;
  };
  if (columns.source.empty()) columns.source = {free_column(named.chosen() ? named.source.front() : 1)};
  if (!columns.target) columns.target = free_column(named.target.value_or(1));
  return columns;
}

TableRow selected(const TableRow& row, const Columns& columns) {
  const auto cell = [&](std::size_t column) -> const std::string& {
    if (column > 0 && column <= row.cells.size()) return row.cells[column - 1];
    throw BadLine(row.line, excerpt(row.text()) + " has " + std::to_string(row.cells.size()) +
                                " column(s), and column " + std::to_string(column) +
                                " is wanted. Mend it, or see --source-columns and --target-column.");
  };
  std::string source;
  for (const std::size_t column : columns.source) source += cell(column) + ' ';
  TableRow pair{row.line, {join(split(source), " "), cell(*columns.target)}};
  if (pair.filled().size() == 2) return pair;
  throw BadLine(row.line, excerpt(row.text()) + " has an empty source or target. Fill it in, or remove the line.");
}

/// Files that were joined repeat their header.
std::size_t drop_header(std::vector<TableRow>& rows) {
  const std::string header = rows.front().text();
  return std::erase_if(rows, [&](const TableRow& row) { return row.text() == header; });
}

}  // namespace

bool is_header(const TableRow& row) {
  const auto lower = lower_case(row.text());
  const auto names = split(lower, " \t_-#:()\"");
  const auto usual = [](std::string_view name) {
    return std::ranges::any_of(Pieces{source_names, target_names, word_names, phoneme_names, other_names},
                               [&](auto list) { return is_among(list, name); });
  };
  return columns_named_by(row, /*original_rules=*/false).chosen() ||
         (names.size() >= 2 && std::ranges::all_of(names, usual));
}

std::size_t select_columns(std::vector<TableRow>& rows, const Reading& reading) {
  if (rows.empty()) return 0;
  const TableRow first = rows.front();
  const Columns named = columns_named_by(first, reading.original_rules);
  const bool plain_pair = named.target == 2 && first.filled().size() == 2 && named.source.front() == 1;
  std::size_t dropped = is_header(first) ? drop_header(rows) : 0;
  if (!reading.columns.chosen() && (!named.chosen() || plain_pair)) return dropped;

  const Columns columns = completed(reading.columns, named);
  for (TableRow& row : rows) {
    if (dropped > 0 && row.filled().size() > first.cells.size()) {
      throw BadLine(row.line, excerpt(row.text()) + " has " + std::to_string(row.cells.size()) +
                                  " columns, and the header has " + std::to_string(first.cells.size()) + ".");
    }
    row = selected(row, columns);
  }
  if (dropped == 0 && is_header(rows.front())) dropped = drop_header(rows);
  return dropped;
}

void refuse_columns(const TableRow& row) {
  const std::size_t count = row.filled().size();
  throw BadLine(row.line, excerpt(row.text()) + " has " + std::to_string(count) + " column(s) with text. " +
                              (count < 2 ? "Expected two: `source<TAB>target`. Fill it in, or put `# ` before a title."
                                         : "Say which to read, as in --source-columns 1 --target-column 2."));
}

}  // namespace seq2seq
