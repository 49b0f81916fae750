/// @file
/// What a run works on: the data, the weights to start from, and the size of the model that fits them.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "data/dataset.hpp"
#include "model/model.hpp"
#include "options.hpp"

namespace seq2seq {

struct Task {
  std::string description;  ///< For the first lines of output.
  Dataset data;
  Reading reading;
  std::vector<Tensor> first_weights;  ///< Empty without --init.
  std::size_t micro_batch, eval_batch;
  ModelOptions model;
  std::string experiment;  ///< What a resumed run must share with the first, beyond what accel checks. A line each.
};

/// Every one of `ranks` reads the files for itself. `resumed` is the reading that a checkpoint stores, as JSON, if any.
Task load_task(const Options& options, const std::string& resumed, int ranks, bool on_cpu);

}  // namespace seq2seq
