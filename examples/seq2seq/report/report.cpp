#include "report/report.hpp"

#include <nlohmann/json.hpp>

#include <sys/ioctl.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <limits>
#include <stdexcept>
#include <system_error>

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

double peak_megabytes() {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("VmHWM:")) return std::round(std::stod(line.substr(6)) * 1024 / 1e6);
  }
  return std::numeric_limits<double>::quiet_NaN();
}

double number_or_nan(const Json& value) {
  return value.is_number() ? value.get<double>() : std::numeric_limits<double>::quiet_NaN();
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
      reading_(task.reading),
      experiment_(task.experiment),
      ranks_(world.size),
      quiet_(world.rank != 0),
      progress_(terminal ? terminal_columns() : 0) {
  if (quiet_) return;
  prepare_folder(options.out.results);
  prepare_folder(options.out.model);
  say(task.description);
}

void Report::say(const std::string& text) { print(progress_.line(text)); }

void Report::print(const std::string& text) {
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0) note_failed_write("the standard output");
}

void Report::flush_log() {
  if (!log_ || log_.flush()) return;
  note_failed_write(path("log.jsonl"));
  say("Cannot write " + path("log.jsonl") + ". Training goes on without it.");
}

void Report::note_failed_write(const std::string& what) {
  const int cause = errno;
  if (failed_write_.empty()) failed_write_ = "cannot write " + what + ": " + std::generic_category().message(cause);
}

void Report::refuse_checkpoint(const std::string& why) const {
  throw std::runtime_error(options_.out.checkpoints + " holds a run " + why +
                           ". Give another --out, or remove that folder to start again.");
}

std::string Report::history() const {
  return Json{{"experiment", experiment_},
              {"reading", reading_to_json(reading_)},
              {"steps", steps_},
              {"skipped", skipped_steps_},
              {"loss", loss_}}
      .dump();
}

void Report::resume(std::string_view history) {
  const Json saved = Json::parse(history);
  const auto experiment = saved.at("experiment").get<std::string>();
  const Pieces before = split(experiment, "\n"), now = split(experiment_, "\n");
  const auto [was, is] = std::ranges::mismatch(before, now);
  if (was != before.end() && is != now.end()) {
    refuse_checkpoint("with " + std::string(*was) + ", and this one has " + std::string(*is));
  }
  first_step_ = steps_ = saved.at("steps").get<std::size_t>();
  skipped_steps_ = saved.at("skipped").get<std::size_t>();
  loss_ = number_or_nan(saved.at("loss"));
}

/// Keeps the lines of the steps that are not made again, where an earlier run left them.
void Report::open_log() {
  losses_.assign(first_step_, std::numeric_limits<float>::quiet_NaN());
  std::string kept;
  std::ifstream earlier(path("log.jsonl"));
  for (std::string line; first_step_ > 0 && std::getline(earlier, line);) {
    Json entry = Json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (!entry.is_object() || !entry["step"].is_number_unsigned()) continue;
    const auto step = entry["step"].get<std::size_t>();
    if (step == 0 || step > first_step_) continue;
    losses_[step - 1] = static_cast<float>(number_or_nan(entry["loss"]));
    kept += line + '\n';
  }
  write_file(path("log.jsonl"), kept);
  log_.open(path("log.jsonl"), std::ios::app);
  if (!log_) throw_file_error("write", path("log.jsonl"));
}

void Report::start_training(std::size_t last_step) {
  if (first_step_ > last_step) {
    refuse_checkpoint(formatted("at step %zu, and this one ends at step %zu", first_step_, last_step));
  }
  if (quiet_) return;
  if (first_step_ > 0 && first_step_ == last_step) {
    say("Training is over already. To train again, give another --out or remove " + options_.out.checkpoints);
  } else {
    say(formatted("Training in %s for %zu steps of %zu samples", precision_name(options_.precision),
                  last_step - first_step_, options_.global_batch));
  }
  open_log();
  last_step_ = last_step;
  start_ = Clock::now();
}

void Report::step(const StepRecord& record) {
  ++steps_;
  if (quiet_) return;
  seconds_ = std::chrono::duration<double>(Clock::now() - start_).count();
  samples_ += record.samples;
  skipped_steps_ += record.skipped ? 1 : 0;
  loss_ = record.loss;
  losses_.push_back(static_cast<float>(loss_));
  log_ << Json{{"step", steps_},
               {"loss", loss_},
               {"grad_norm", record.gradient_norm},
               {"lr", record.learning_rate},
               {"loss_scale", record.loss_scale},
               {"skipped", record.skipped},
               {"seconds", seconds_}}
       << '\n';
  flush_log();
  print(progress_.update({steps_, last_step_, loss_, static_cast<double>(samples_) / seconds_, seconds_, first_step_}));
}

void Report::show_samples(std::size_t epoch, Model& model) {
  if (quiet_) return;
  const std::size_t count = std::min({samples_shown, options_.eval_batch.value_or(samples_shown), data_.test.size()});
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
  write_file(options_.out.model_file(), to_safetensors(model.weights().download(), data_.alphabets, reading_));
  write_file(path("loss.svg"), loss_picture(losses_));
}

void Report::stop(Model& model) {
  if (options_.model_on_stop) save_model(model);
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
  const double speed = samples_ == 0 ? 0 : static_cast<double>(samples_) / seconds_;
  Json metrics{{"world_size", ranks_},
               {"steps", steps_},
               {"resumed_from", first_step_},
               {"skipped_steps", skipped_steps_},
               {"train_pairs", data_.train.size()},
               {"test_words", data_.test.size()},
               {"samples_per_s", speed},
               {"peak_memory_mb", peak_megabytes()},
               {"final_loss", loss_},
               {"per", rates.symbol_error_rate},
               {"wer", rates.word_error_rate}};
  if (!phonemes) metrics["cer"] = rates.symbol_error_rate;
  write_file(path("metrics.json"), metrics.dump(2) + '\n');

  if (samples_ > 0) {
    say(formatted("%zu steps in %.1f s: %.0f samples/s", steps_ - first_step_, seconds_, speed) +
        (skipped_steps_ > 0 ? formatted(" (%zu of all steps were skipped)", skipped_steps_) : ""));
  }
  say(generated.empty() ? "No source falls in the test set, which takes about one in ten, so there is no score."
                        : formatted("%s %.2f%%  WER %.2f%%", phonemes ? "PER" : "CER", 100 * rates.symbol_error_rate,
                                    100 * rates.word_error_rate));
  say("Results are in " + options_.out.results);
  if (failed_write_.empty()) return;
  throw std::runtime_error(failed_write_ + ". The other results are in " + options_.out.results + ".");
}

}  // namespace seq2seq
