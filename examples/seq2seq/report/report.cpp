#include "report/report.hpp"

#include <nlohmann/json.hpp>

#include <sys/ioctl.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <limits>

#include "data/files.hpp"
#include "data/score.hpp"
#include "model/saved_model.hpp"
#include "report/format.hpp"
#include "report/loss_picture.hpp"

namespace seq2seq {
namespace {

using Json = nlohmann::json;  // It writes a NaN or an infinity as null.

constexpr std::size_t samples_shown = 4;

/// A rank's own output may be a pipe to the launcher, so this asks the controlling terminal.
int terminal_columns() {
  winsize size{};
  if (std::FILE* terminal = std::fopen("/dev/tty", "r")) {
    ::ioctl(::fileno(terminal), TIOCGWINSZ, &size);
    std::fclose(terminal);
  }
  return size.ws_col > 0 ? size.ws_col : 80;
}

void print(const std::string& text) {
  std::fputs(text.c_str(), stdout);
  std::fflush(stdout);
}

/// A field that starts with a quote is quoted, or a spreadsheet would swallow the rows after it.
std::string tsv_field(const std::string& text) {
  if (!text.starts_with('"')) return text;
  std::string field = "\"";
  for (const char letter : text) field.append(letter == '"' ? 2 : 1, letter);
  return field + '"';
}

}  // namespace

Report::Report(const Options& options, const Task& task, const accel::World& world, bool terminal)
    : options_(options),
      data_(task.data),
      ranks_(world.size),
      quiet_(world.rank != 0),
      progress_(terminal ? terminal_columns() : 0) {
  if (quiet_) return;
  prepare_folder(options.out.results);
  prepare_folder(options.out.model);
  say(task.description);
}

void Report::say(const std::string& text) { print(progress_.line(text)); }

void Report::check_log() {
  if (!log_.flush()) throw_file_error("write", path("log.jsonl"));
}

void Report::start_training(std::size_t last_step) {
  if (quiet_) return;
  say(formatted("Training in %s for %zu steps of %zu samples", precision_name(options_.precision), last_step,
                options_.global_batch));
  log_.open(path("log.jsonl"));
  check_log();
  last_step_ = last_step;
  start_ = Clock::now();
}

void Report::step(const StepRecord& record) {
  if (quiet_) return;
  seconds_ = std::chrono::duration<double>(Clock::now() - start_).count();
  samples_ += record.samples;
  skipped_steps_ += record.skipped ? 1 : 0;
  losses_.push_back(static_cast<float>(record.loss));
  log_ << Json{{"step", losses_.size()},
               {"loss", record.loss},
               {"grad_norm", record.gradient_norm},
               {"lr", record.learning_rate},
               {"loss_scale", record.loss_scale},
               {"skipped", record.skipped},
               {"seconds", seconds_}}
       << '\n';
  check_log();
  print(
      progress_.update({losses_.size(), last_step_, record.loss, static_cast<double>(samples_) / seconds_, seconds_}));
}

void Report::show_samples(std::size_t epoch, Model& model) {
  if (quiet_) return;
  const std::size_t count = std::min(samples_shown, data_.test.size());
  if (count == 0) return;
  std::vector<std::size_t> indices(count);
  for (std::size_t i = 0; i < count; ++i) indices[i] = (2 * i + 1) * data_.test.size() / (2 * count);
  const auto generated = model.generate(data_.test_sources, indices);
  say(formatted("After epoch %zu:", epoch + 1));
  for (std::size_t i = 0; i < count; ++i) {
    const Entry& entry = data_.test[indices[i]];
    const std::string guess = data_.alphabets.target.decode(generated[i]);
    const bool right = std::ranges::find(entry.targets, guess) != entry.targets.end();
    say("  " + entry.source + " -> " + guess + (right ? "  (right)" : "  (should be " + entry.targets[0] + ")"));
  }
}

void Report::save_model(Model& model) {
  if (quiet_) return;
  write_file(options_.out.model + "/model.safetensors", to_safetensors(model.weights().download(), data_.alphabets));
  write_file(path("loss.svg"), loss_picture(losses_));
}

void Report::finish(const std::vector<Tokens>& generated) {
  if (quiet_) return;
  std::vector<std::string> predictions;
  std::string table;
  for (std::size_t i = 0; i < generated.size(); ++i) {
    predictions.push_back(data_.alphabets.target.decode(generated[i]));
    table += tsv_field(data_.test.at(i).source) + '\t' + tsv_field(predictions.back()) + '\n';
  }
  write_file(path("predictions.tsv"), table);

  const bool phonemes = data_.alphabets.target.unit() == Unit::phoneme;
  const Score rates = score(data_.test, predictions, data_.alphabets.target.unit());
  const double speed = losses_.empty() ? 0 : static_cast<double>(samples_) / seconds_;
  Json metrics{{"world_size", ranks_},
               {"steps", losses_.size()},
               {"resumed_from", 0},
               {"skipped_steps", skipped_steps_},
               {"train_pairs", data_.train.size()},
               {"test_words", data_.test.size()},
               {"samples_per_s", speed},
               {"final_loss", losses_.empty() ? std::numeric_limits<float>::quiet_NaN() : losses_.back()},
               {"per", rates.symbol_error_rate},
               {"wer", rates.word_error_rate}};
  if (!phonemes) metrics["cer"] = rates.symbol_error_rate;
  write_file(path("metrics.json"), metrics.dump(2) + '\n');

  if (!losses_.empty()) {
    say(formatted("%zu steps (%zu skipped) in %.1f s: %.0f samples/s", losses_.size(), skipped_steps_, seconds_,
                  speed));
  }
  say(generated.empty() ? "No source falls in the test set, which takes about one in ten, so there is no score."
                        : formatted("%s %.2f%%  WER %.2f%%", phonemes ? "PER" : "CER", 100 * rates.symbol_error_rate,
                                    100 * rates.word_error_rate));
  say("Results are in " + options_.out.results);
}

}  // namespace seq2seq
