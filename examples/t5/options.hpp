/// @file
/// The settings of a run.
#pragma once

#include <accel/core/element.hpp>
#include <accel/train/shard.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "data/reading.hpp"
#include "report/folders.hpp"

namespace seq2seq::t5 {

struct Options {
  std::string model{}, prefix{};
  std::optional<std::string> data{}, test{};
  Reading reading{};
  Folders out{};
  std::optional<std::size_t> epochs{}, max_steps{};
  std::optional<std::size_t> global_batch{}, batch_tokens{};  ///< At most one of them is set.
  std::optional<std::size_t> micro_tokens{}, eval_batch{};
  std::size_t max_length = 512;
  double learning_rate = 3e-4;
  std::optional<float> dropout{};
  int beams = 1, max_new_tokens = 128;
  accel::DataType precision = accel::DataType::f32;
  std::uint64_t seed = 0;
  std::size_t checkpoint_every = 500;
  bool background_saves = false;
  accel::Sharding sharding = accel::Sharding::optimizer;
  bool reproducible = false;
  bool model_on_stop = false;  ///< A stop writes the model too.

  /// Of the whole run.
  [[nodiscard]] std::size_t steps(std::size_t in_an_epoch) const;
};

/// The options, or else the exit status, once help or an error has been printed.
std::variant<Options, int> parse_options(int argc, const char* const* argv);

}  // namespace seq2seq::t5
