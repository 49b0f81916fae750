/// @file
/// What a run works on: the data, and the size of the model that fits it.
#pragma once

#include <cstddef>
#include <string>

#include "dataset.hpp"
#include "options.hpp"

namespace seq2seq {

struct Task {
  std::string description;  ///< For the first lines of output.
  Dataset data;
  Reading reading;
  std::size_t micro_batch, eval_batch;
  Sizes sizes;
  ModelOptions model;
  std::string experiment;  ///< What a resumed run must share with the first, beyond what accel checks. A line each.
};

ModelOptions model_options(const Options& options, const Sizes& sizes, int max_rows, int max_generated);

/// Every one of `ranks` reads the files for itself. `resumed` is the reading that a checkpoint stores, as JSON, if any.
Task load_task(const Options& options, const std::string& resumed, int ranks, bool on_cpu);

}  // namespace seq2seq
