/// @file
/// Tells what separates a file's columns, and whether it is a dictionary or pairs. A doubtful file is refused.
#pragma once

#include <span>

#include "data/reading.hpp"
#include "data/table.hpp"

namespace seq2seq {

/// Whether most rows have more than one cell with text.
bool has_columns(std::span<const TableRow> rows);

/// The table by tabs. Without them, it is a dictionary's whole lines, or the table by the separator that fits best.
Table find_table(std::span<const Line> lines, const Reading& reading);

/// For rows whose header is dropped and whose columns are selected.
Format find_format(std::span<const TableRow> rows, bool arpabet, bool original_rules);

}  // namespace seq2seq
