#include "data/layout.hpp"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "data/columns.hpp"
#include "data/dictionary.hpp"

namespace seq2seq {
namespace {

[[noreturn]] void refuse_doubtful(const TableRow& row, const std::string& doubt) {
  throw BadLine(row.line, excerpt(row.text()) + doubt +
                              " Say what the file is: --format pairs for a source and a text, or --format dictionary "
                              "for a word and its phonemes.");
}

std::span<const TableRow> below_header(const Table& table) {
  return std::span(table.rows).subspan(table.rows.size() > 1 && is_header(table.rows.front()) ? 1 : 0);
}

/// The table by the one of `separators` that gives the most even rows, if any gives most rows the same columns.
std::optional<Table> best_table(std::span<const Line> lines, const Pieces& separators, bool original_rules) {
  std::optional<Table> best;
  std::string_view rival;
  for (const auto separator : separators) {
    Table table = read_table(lines, separator, original_rules);
    if (!has_columns(table.rows) || 2 * table.misfits >= table.rows.size() || (best && best->misfits < table.misfits))
      continue;
    rival = best && best->misfits == table.misfits ? best->separator : "";
    best = std::move(table);
  }
  if (rival.empty()) return best;
  throw BadLine(best->rows.front().line, "either " + excerpt(rival) + " or " + excerpt(best->separator) +
                                             " could separate the columns. Save the file with tabs between them.");
}

}  // namespace

bool has_columns(std::span<const TableRow> rows) {
  return share_of(rows, [](const TableRow& row) { return row.filled().size() > 1; }) >= 0.5;
}

Table find_table(std::span<const Line> lines, const Reading& reading) {
  Table by_tabs = read_table(lines, "\t", reading.original_rules);
  const auto rows = below_header(by_tabs);
  if (rows.empty() || has_columns(rows)) return by_tabs;
  const bool needs_columns = reading.format == Format::pairs || reading.columns.chosen();
  if (!needs_columns && (reading.original_rules || share_of(rows, may_be_entry) > 0.5)) return by_tabs;

  auto other = best_table(lines, {"|||"}, reading.original_rules);
  if (!other) other = best_table(lines, {",", ";", "|"}, reading.original_rules);
  if (!other && reading.format == Format::pairs) {
    other = best_table(lines, {" "}, reading.original_rules);
    if (other && other->width > 2) other.reset();
  }
  if (reading.format || needs_columns) return other ? std::move(*other) : std::move(by_tabs);
  if (other && is_header(other->rows.front())) return std::move(*other);
  refuse_doubtful(rows.front(), other ? " has no tab, and " + excerpt(other->separator) + " may separate its columns."
                                      : " has no tab, and does not look like a word and its phonemes.");
}

Format find_format(std::span<const TableRow> rows, bool arpabet, bool original_rules) {
  if (arpabet || !has_columns(rows)) return Format::dictionary;
  if (original_rules) return Format::pairs;
  if (share_of(rows, is_clearly_entry) > 0.6) return Format::dictionary;
  const auto is_doubtful = [](const TableRow& row) { return row.filled().size() == 2 && may_be_entry(row); };
  if (share_of(rows, is_doubtful) < 0.35) return Format::pairs;
  refuse_doubtful(*std::ranges::find_if(rows, is_doubtful), " may have phonemes or short words for its target.");
}

}  // namespace seq2seq
