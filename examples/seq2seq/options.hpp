/// @file
/// The settings of a run, from the command line and, in a SageMaker job, from its hyperparameters and channels.
#pragma once

#include <accel/core/element.hpp>

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <variant>

#include "data/reading.hpp"
#include "report/folders.hpp"

namespace seq2seq {

struct Options {
  std::optional<std::string> data{}, test{}, init{};
  Reading reading{};  ///< What the flags say of both data files.
  Folders out{};
  std::size_t epochs = 3;
  std::size_t max_steps = std::numeric_limits<std::size_t>::max();
  std::size_t global_batch = 256;
  std::optional<std::size_t> micro_batch{}, eval_batch{};
  int beams = 1;
  accel::DataType precision = accel::DataType::f32;
  double learning_rate = 2e-3;
  float dropout = 0;
  std::uint64_t seed = 0;
  std::size_t checkpoint_every = 500;
  bool background_saves = false;
  bool eval_only = false, transcribe = false, reproducible = false, sharded = false;
  bool model_on_stop = false;  ///< A stop writes the model too.
};

/// The options, or else the exit status, once help or an error has been printed.
std::variant<Options, int> parse_options(int argc, const char* const* argv);

}  // namespace seq2seq
