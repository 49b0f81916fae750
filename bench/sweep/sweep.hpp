/// @file
/// Times and checks a collective over a range of sizes, with the flags, formulas and output of nccl-tests.
#pragma once

#include "engine.hpp"
#include "timer.hpp"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace bench {

/// NCCL_TESTS_SPLIT: which group a task joins.
struct Split {
  char operation = 0;  ///< One of & | % /, or 0 for one group of all.
  std::uint32_t operand = 0;

  [[nodiscard]] int group_of(int task) const noexcept;
};

struct SweepOptions : TimerOptions {
  std::vector<std::string> command;
  std::string program;
  Collective collective = Collective::all_reduce;
  std::size_t min_bytes = std::size_t{32} << 20U;
  std::size_t max_bytes = std::size_t{32} << 20U;
  std::size_t step_bytes = std::size_t{1} << 20U;
  std::size_t step_factor = 1;
  std::vector<std::size_t> sizes;
  std::vector<DataType> types{DataType::f32};
  std::vector<ReduceOp> ops{ReduceOp::sum};
  std::optional<int> root = 0;  ///< Nothing for each in turn.
  long cycles = 1;              ///< 0 for no end.
  std::optional<double> timeout;
  bool raw = false;

  int threads = 0;  ///< These two are 0 if not given.
  int gpus = 0;
  std::optional<int> first_device;
  Split split;
  bool parallel_init = false;
  bool default_stream = false;
  std::optional<int> cta_policy;

  std::optional<double> min_bus_bandwidth;
  long skipped_iterations = 0;
  bool cpu_time = false;
  bool timestamps = false;
  bool memory_report = false;
  std::string json;

  /// 0 leaves it to accel.
  [[nodiscard]] int ranks_per_task() const noexcept {
    return threads != 0 || gpus != 0 ? std::max(threads, 1) * std::max(gpus, 1) : 0;
  }
};

/// From the flags and the NCCL_TESTS_ variables. Nothing if it has printed the help instead.
std::optional<SweepOptions> parse_sweep_options(int argc, char** argv);
void read_variables(const Environment& env, SweepOptions& options);

struct SweepVerdict {
  std::size_t wrong = 0;  ///< Elements.
  bool too_slow = false;

  [[nodiscard]] int status() const noexcept { return wrong != 0 || too_slow ? 1 : 0; }
};

/// Every rank calls it, and one prints. `raw` is timed beside `engine`.
SweepVerdict run_sweep(SweepOptions options, Engine& engine, Caller* raw = nullptr);

}  // namespace bench
