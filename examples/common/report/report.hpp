/// @file
/// What every run prints and writes: its progress, its log, its predictions and its metrics. Only the main rank does.
/// Output or a log that cannot be written fails the run only at its end, so that it never costs a checkpoint.
#pragma once

#include <accel/job/world.hpp>

#include <chrono>
#include <cstddef>
#include <fstream>
#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "data/corpus.hpp"
#include "report/folders.hpp"
#include "report/progress.hpp"

namespace seq2seq {

struct StepRecord {
  std::size_t samples, tokens;  ///< The tokens are 0 if the sampler does not know them.
  double loss, gradient_norm, loss_scale, learning_rate;
  bool skipped;
};

using Metrics = std::map<std::string, std::variant<std::size_t, double>>;

class Report {
 public:
  /// Prepares the folders at once, so that a bad one does not cost a whole run. `experiment` is what a resumed run must
  /// share with the first, beyond what accel checks, a line each.
  Report(Folders folders, std::string experiment, const accel::World& world, bool terminal);

  void say(const std::string& text);

  /// What a checkpoint keeps for the report. It is the same on all ranks.
  [[nodiscard]] std::string history() const;
  /// Throws if `history` is another experiment's.
  void resume(std::string_view history);

  /// Texts that the program adds to the history. A resume brings back those that this run has not set.
  std::map<std::string, std::string> kept;

  /// `steps` describes one, as in "256 samples". After a lost rank, the history may end a little before `first_step`.
  void start_training(std::size_t first_step, std::size_t last_step, const char* precision, const std::string& steps);
  /// Called once for each step, in order.
  void step(const StepRecord& record);
  /// On every rank: whether a step in this precision had a loss that is not finite, in this start or an earlier one.
  [[nodiscard]] bool has_overflowed() const { return kept.contains(overflow_key_); }
  [[nodiscard]] double tokens_per_second() const { return rate(tokens_); }
  void draw_losses() const;

  /// Writes the predictions and the metrics, adding those of training, and ends the output with `scores`.
  void finish(const std::vector<Entry>& test, const std::vector<std::string>& predictions, Metrics metrics,
              const std::string& scores);

 private:
  using Clock = std::chrono::steady_clock;

  void print(const std::string& text);
  void flush_log();
  void note_failed_write(const std::string& what);
  void open_log();
  [[noreturn]] void refuse_checkpoint(const std::string& why) const;
  [[nodiscard]] Standing standing() const;
  [[nodiscard]] double rate(std::size_t count) const { return count == 0 ? 0 : static_cast<double>(count) / seconds_; }
  [[nodiscard]] std::string path(const char* name) const { return folders_.results + "/" + name; }

  Folders folders_;
  std::string experiment_;
  std::size_t ranks_;
  bool quiet_;
  Progress progress_;
  std::ofstream log_;
  std::string failed_write_;  // The first one's message.
  Clock::time_point start_;
  std::size_t first_step_ = 0, last_step_ = 0, steps_ = 0, skipped_steps_ = 0;
  double loss_ = std::numeric_limits<double>::quiet_NaN();
  std::string last_line_;  // Of the log, without its time. The main rank may die before it has written that.
  std::string overflow_key_;
  std::size_t samples_ = 0, tokens_ = 0;  // These three count from the first step of this run.
  double seconds_ = 0;
  std::vector<float> losses_;
};

}  // namespace seq2seq
