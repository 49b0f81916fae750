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
  std::vector<Tensor> first_weights;  ///< Empty without --init.
  std::size_t micro_batch, eval_batch;
  ModelOptions model;
  std::string experiment;  ///< What a resumed run must share with the first, beyond what accel checks. A line each.
};

/// Every one of `ranks` reads the files for itself.
Task load_task(const Options& options, int ranks, bool on_cpu);

}  // namespace seq2seq
