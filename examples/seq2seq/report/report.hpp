/// @file
/// All that a run prints and writes. On every rank but the main one, it does nothing.
#pragma once

#include <accel/job/world.hpp>

#include <chrono>
#include <cstddef>
#include <fstream>
#include <string>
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

  void start_training(std::size_t last_step);
  /// Called once for each step, in order.
  void step(const StepRecord& record);
  void show_samples(std::size_t epoch, Model& model);
  void save_model(Model& model);
  /// Scores the test words' predictions, and writes the results.
  void finish(const std::vector<Tokens>& generated);

 private:
  using Clock = std::chrono::steady_clock;

  void say(const std::string& text);
  void check_log();
  [[nodiscard]] std::string path(const char* name) const { return options_.out.results + "/" + name; }

  const Options& options_;
  const Dataset& data_;
  int ranks_;
  bool quiet_;
  Progress progress_;
  std::ofstream log_;
  Clock::time_point start_;
  std::size_t last_step_ = 0, samples_ = 0, skipped_steps_ = 0;
  double seconds_ = 0;
  std::vector<float> losses_;
};

}  // namespace seq2seq
