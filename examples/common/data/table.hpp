/// @file
/// Cuts lines into rows of cells. A spreadsheet quotes cells and a script does not, so a quotation mark may be either
/// quoting or text. Both readings are made, and the one whose rows are more even is taken.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/lines.hpp"
#include "data/text.hpp"

namespace seq2seq {

struct TableRow {
  std::size_t line;
  std::vector<std::string> cells;  ///< Empty or not, with single spaces between their words.

  /// The cells that hold anything.
  [[nodiscard]] Pieces filled() const;
  [[nodiscard]] std::string text() const { return join(filled(), "\t"); }
};

struct Table {
  std::string_view separator;
  std::vector<TableRow> rows{};
  std::vector<TableRow> hashed{};      ///< Single cells that start with `#`: comments, unless they are a dictionary's.
  std::size_t comments = 0;            ///< How many other comments were left out.
  std::vector<std::size_t> damaged{};  ///< The lines that were left out for a stray byte.
  std::size_t width = 0, misfits = 0;  ///< The usual number of cells, and how many rows have another.
  std::string quoting{};               ///< What was made of quotation marks that start a cell, as a sentence.
};

/// With `original_rules`, a cell that could be a quoted one is taken as one, even in a file that no spreadsheet wrote.
Table read_table(std::span<const Line> lines, std::string_view separator, bool original_rules);

/// The share of the rows for which `holds` is true, judged from about a thousand. By such votes a faulty line is
/// reported as one, and does not change how the others are read.
double share_of(std::span<const TableRow> rows, bool (*holds)(const TableRow&));

}  // namespace seq2seq
