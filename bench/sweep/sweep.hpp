/// @file
/// Times and checks a collective over a range of sizes, with the flags, formulas and output of nccl-tests.
#pragma once

#include "engine.hpp"

#include <optional>
#include <string>
#include <vector>

namespace bench {

struct SweepOptions {
  std::string program;
  Operation operation = Operation::all_reduce;
  std::size_t min_bytes = std::size_t{32} << 20U;
  std::size_t max_bytes = std::size_t{32} << 20U;
  std::size_t step_bytes = std::size_t{1} << 20U;
  std::size_t step_factor = 1;
  std::vector<std::size_t> sizes;
  std::vector<DataType> types{DataType::f32};
  std::vector<ReduceOp> ops{ReduceOp::sum};
  int root = 0;
  int ranks_here = 0;  ///< 0 if not given.
  long iterations = 20;
  long warm_ups = 1;
  int checks = 1;
  int blocking = 0;
  int average = 1;
  double min_seconds = 0;
  std::optional<double> timeout;
  std::optional<bool> rotate;
  bool in_place_only = false;
  int registration = 0;  ///< 1 or 2 for buffers that the backend allocated.
  bool raw = false;
  std::string json;
};

/// Nothing if it has printed the help instead.
std::optional<SweepOptions> parse_sweep_options(int argc, char** argv);

/// Every rank calls it, and rank 0 prints. `raw` is timed beside `engine`. Returns how many elements were wrong.
std::size_t run_sweep(const SweepOptions& options, Engine& engine, Caller* raw = nullptr);

}  // namespace bench
