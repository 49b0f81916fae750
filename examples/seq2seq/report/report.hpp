/// @file
/// All that a run prints and writes. Every rank but the main one only counts the steps.
/// Output or a log that cannot be written fails the run only at its end, so that it never costs a checkpoint.
#pragma once

#include <accel/job/world.hpp>

#include <chrono>
#include <cstddef>
#include <fstream>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "report/progress.hpp"
#include "task.hpp"

namespace seq2seq {

struct StepRecord {
  std::size_t samples;
  double loss, gradient_norm, loss_scale, learning_rate;
  bool skipped;
};

class Report {
 public:
  /// Prepares the folders at once, so that a bad one does not cost a whole run.
  Report(const Options& options, const Task& task, const accel::World& world, bool terminal);

  /// What a checkpoint keeps for the report.
  [[nodiscard]] std::string history() const;
  /// Throws if `history` is another experiment's.
  void resume(std::string_view history);
  [[nodiscard]] std::size_t steps() const { return steps_; }

  void start_training(std::size_t last_step);
  /// Called once for each step, in order.
  void step(const StepRecord& record);
  void show_samples(std::size_t epoch, Model& model);
  void save_model(Model& model);
  /// Called in place of `save_model` and `finish` when a signal has stopped the run.
  void stop(Model& model);
  /// Scores the test words' predictions, and writes the results.
  void finish(const std::vector<Tokens>& generated);

 private:
  using Clock = std::chrono::steady_clock;

  void say(const std::string& text);
  void print(const std::string& text);
  void flush_log();
  void note_failed_write(const std::string& what);
  void open_log();
  [[noreturn]] void refuse_checkpoint(const std::string& why) const;
  [[nodiscard]] std::string path(const char* name) const { return options_.out.results + "/" + name; }

  const Options& options_;
  const Dataset& data_;
  const Reading& reading_;
  const std::string& experiment_;
  int ranks_;
  bool quiet_;
  Progress progress_;
  std::ofstream log_;
  std::string failed_write_;  // The first one's message.
  Clock::time_point start_;
  std::size_t first_step_ = 0, last_step_ = 0, steps_ = 0, skipped_steps_ = 0;
  double loss_ = std::numeric_limits<double>::quiet_NaN();
  std::size_t samples_ = 0;  // These two count from the first step of this run.
  double seconds_ = 0;
  std::vector<float> losses_;
};

}  // namespace seq2seq
