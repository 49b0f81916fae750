/// @file
/// Headers, and the choice of the source and the target among a table's columns.
#pragma once

#include <cstddef>
#include <vector>

#include "data/reading.hpp"
#include "data/table.hpp"

namespace seq2seq {

/// Whether it holds only usual column names, or names the source and the target among others.
bool is_header(const TableRow& row);

/// Drops a header, and gives the number of rows dropped. If `reading` or the header say which cells are the source and
/// the target, leaves only those two, in that order.
std::size_t select_columns(std::vector<TableRow>& rows, const Reading& reading);

/// For a row that is not just a source and a target.
[[noreturn]] void refuse_columns(const TableRow& row);

}  // namespace seq2seq
