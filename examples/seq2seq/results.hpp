/// @file
/// What a run says of the test words.
#pragma once

#include <cstddef>
#include <vector>

#include "report/report.hpp"
#include "task.hpp"

namespace seq2seq {

/// Generates a few of them.
void show_samples(Report& report, const Dataset& data, Model& model, std::size_t epoch);

/// Shows a few of their predictions, scores all, and writes the results.
void report_scores(Report& report, const Dataset& data, const std::vector<Tokens>& generated);

}  // namespace seq2seq
