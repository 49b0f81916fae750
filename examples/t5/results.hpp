/// @file
/// What a run says of its test set, before and after training.
#pragma once

#include <vector>

#include "report/report.hpp"
#include "task.hpp"

namespace seq2seq::t5 {

/// What the model gives for each test line.
struct Outputs {
  std::vector<double> losses;
  std::vector<Tokens> generated;
};

/// Prints the scores, and keeps them in the report's history for the end of this or a resumed run.
void report_before(Report& report, const Task& task, const Outputs& outputs);

/// Prints a few predictions and the scores, and writes the results.
void report_after(Report& report, const Task& task, const Outputs& outputs);

}  // namespace seq2seq::t5
