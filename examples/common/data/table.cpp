#include "data/table.hpp"

#include <csv.h>

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <utility>

namespace seq2seq {
namespace {

std::string tidied(std::string_view cell) { return join(split(cell, " \t\n"), " "); }

struct Record {
  std::vector<std::string> cells;
  std::size_t lines = 0;
  bool ended = false;
};

Record plain_record(std::string_view text, std::string_view separator) {
  Record record{{}, 1, true};
  for (std::size_t first = 0; first <= text.size();) {
    const auto cell = text.substr(first, text.find(separator, first) - first);
    record.cells.push_back(tidied(cell));
    first += cell.size() + separator.size();
  }
  return record;
}

/// The record that the first line starts, or nothing if no spreadsheet would quote it so.
std::optional<Record> quoted_record(std::span<const Line> lines, char separator) {
  csv_parser parser{};
  csv_init(&parser, CSV_STRICT);
  const std::unique_ptr<csv_parser, decltype(&csv_free)> owner(&parser, csv_free);
  csv_set_delim(&parser, static_cast<unsigned char>(separator));
  const auto add_cell = [](void* text, std::size_t size, void* record) {
    static_cast<Record*>(record)->cells.push_back(tidied({static_cast<const char*>(text), size}));
  };
  const auto end = [](int /*terminator*/, void* record) { static_cast<Record*>(record)->ended = true; };
  Record record;
  for (const Line& line : lines) {
    const std::string text = line.text + '\n';
    if (csv_parse(&parser, text.data(), text.size(), add_cell, end, &record) != text.size()) break;
    ++record.lines;
    if (record.ended) return record;
  }
  return std::nullopt;
}

bool holds_quote(const Line& line) { return !line.comment && line.text.find('"') != std::string::npos; }

bool is_hashed_cell(const Line& line, std::string_view separator) {
  return line.hashed && TableRow{line.number, plain_record(line.text, separator).cells}.filled().size() == 1;
}

void measure(Table& table) {
  std::map<std::size_t, std::size_t> rows_of_width;
  for (const TableRow& row : table.rows) ++rows_of_width[row.cells.size()];
  std::size_t most = 0;
  for (const auto& [width, count] : rows_of_width) {
    if (count <= most) continue;
    most = count;
    table.width = width;
  }
  table.misfits = table.rows.size() - most;
}

/// One reading of the file. The numbers are those of the first line of a kind, or 0.
struct Attempt {
  Table table;
  std::size_t unquoted = 0;        ///< It has a cell in quotation marks.
  std::size_t joined = 0;          ///< That cell holds a separator or a line break.
  std::size_t bare = 0;            ///< It has a quotation mark that a spreadsheet would have doubled.
  bool closes_in_comment = false;  ///< A quoted cell ends on a line that the plain reading would skip.
};

void keep_first(std::size_t& first, bool found, const Line& line) {
  if (first == 0 && found) first = line.number;
}

Attempt attempt_table(std::span<const Line> lines, std::string_view separator, bool with_quoting) {
  Attempt attempt{{separator}};
  Table& table = attempt.table;
  while (!lines.empty()) {
    const Line& line = lines.front();
    Record record = plain_record(line.text, separator);
    const bool hashed = is_hashed_cell(line, separator);
    if (with_quoting && !hashed && holds_quote(line)) {
      auto quoted = quoted_record(lines, separator.front());
      keep_first(attempt.bare, !quoted, line);
      keep_first(attempt.unquoted, quoted.has_value(), line);
      keep_first(attempt.joined, quoted && (quoted->lines > 1 || quoted->cells.size() != record.cells.size()), line);
      if (quoted) record = std::move(*quoted);
      const Line& last = lines[record.lines - 1];
      attempt.closes_in_comment |= last.comment || is_hashed_cell(last, separator);
    }
    const bool damaged = std::ranges::any_of(lines.first(record.lines), &Line::damaged);
    lines = lines.subspan(record.lines);
    TableRow row{line.number, std::move(record.cells)};
    if (line.comment || (hashed && damaged)) {
      ++table.comments;
    } else if (damaged) {
      table.damaged.push_back(line.number);
    } else if (!row.filled().empty()) {
      (hashed ? table.hashed : table.rows).push_back(std::move(row));
    }
  }
  measure(table);
  return attempt;
}

/// Whether cells really hold separators or line breaks, or stray quotation marks only happen to pair up.
bool joins_are_meant(const Attempt& quoted, const Table& plain, bool original_rules) {
  const Table& table = quoted.table;
  if (table.width < 2 || (original_rules && (table.misfits > 0 || quoted.bare != 0))) return false;
  if (quoted.closes_in_comment && !original_rules && table.misfits <= plain.misfits) return true;
  const bool whole_pairs =
      std::ranges::all_of(plain.rows, [](const TableRow& row) { return row.filled().size() == 2; });
  return !whole_pairs && std::pair(table.misfits, table.width) < std::pair(plain.misfits, plain.width);
}

/// Even among bare quotation marks, only a spreadsheet writes "say ""hi""".
void unquote_single_cells(Table& table, bool always) {
  for (TableRow& row : table.rows) {
    for (std::string& cell : row.cells) {
      if (!cell.starts_with('"')) continue;
      const Line alone{row.line, cell, false, false, false};
      const auto record = quoted_record({&alone, 1}, '\t');
      if (record && (always || record->cells.front().find('"') != std::string::npos)) {
        cell = record->cells.front();
      } else if (table.quoting.empty()) {
        table.quoting = "Quotation marks are read as text, as on line " + std::to_string(row.line) + ".";
      }
    }
  }
}

}  // namespace

Pieces TableRow::filled() const {
  Pieces pieces;
  for (const std::string& cell : cells) {
    if (!cell.empty()) pieces.emplace_back(cell);
  }
  return pieces;
}

Table read_table(std::span<const Line> lines, std::string_view separator, bool original_rules) {
  Table plain = attempt_table(lines, separator, false).table;
  if (separator.size() > 1 || std::ranges::none_of(lines, holds_quote)) return plain;
  Attempt quoted = attempt_table(lines, separator, true);
  if (quoted.joined != 0 && joins_are_meant(quoted, plain, original_rules)) {
    quoted.table.quoting = "Cells are quoted as by a spreadsheet. That on line " + std::to_string(quoted.joined) +
                           " holds a separator or a line break.";
    return std::move(quoted.table);
  }
  if (quoted.joined == 0 && quoted.bare == 0 && quoted.unquoted != 0) {
    quoted.table.quoting = "Cells are quoted as by a spreadsheet, as on line " + std::to_string(quoted.unquoted) + ".";
    return std::move(quoted.table);
  }
  unquote_single_cells(plain, original_rules);
  return plain;
}

double share_of(std::span<const TableRow> rows, bool (*holds)(const TableRow&)) {
  double voters = 0, votes = 0;
  for (std::size_t at = 0; at < rows.size(); at += rows.size() / 1000 + 1, ++voters) votes += holds(rows[at]) ? 1 : 0;
  return rows.empty() ? 0 : votes / voters;
}

}  // namespace seq2seq
