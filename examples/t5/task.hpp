/// @file
/// What a run works on: the pretrained model's folder, the data as its tokens, and the sizes of the batches.
#pragma once

#include <accel/ddp.hpp>

#include <cstddef>
#include <string>
#include <vector>

#include "architecture.hpp"
#include "data/corpus.hpp"
#include "options.hpp"
#include "pretrained.hpp"

namespace seq2seq::t5 {

struct Task {
  /// Every one of `ranks` reads the files for itself.
  Task(const Options& options, int ranks, bool on_cpu);

  Pretrained pretrained;
  Pairs train, test;  ///< A source has the prefix and the end mark. A target has neither.
  std::vector<Entry> test_lines;
  accel::SamplerOptions sampler;
  accel::TokenBudget budget;
  std::size_t eval_batch;
  Architecture architecture{};
  ModelOptions model;
  std::string description;  ///< For the first lines of output.
  std::string steps;        ///< How large they are, in words.
  std::string experiment;   ///< What a resumed run must share with the first, beyond what accel checks. A line each.
  std::string evaluation;   ///< What the test scores depend on, beside the weights.
};

}  // namespace seq2seq::t5
