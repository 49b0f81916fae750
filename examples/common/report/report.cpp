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
#include <utility>

#include "data/files.hpp"
#include "report/format.hpp"
#include "report/loss_picture.hpp"

namespace seq2seq {
namespace {

using Json = nlohmann::json;  // It writes a NaN or an infinity as null.

/// A rank's own output may be a pipe to the launcher, so this asks the controlling terminal.
int terminal_columns() {
  winsize size{};
  if (std::FILE* terminal = std::fopen("/dev/tty", "r")) {
    ::ioctl(::fileno(terminal), TIOCGWINSZ, &size);
    std::fclose(terminal);
  }
  return size.ws_col > 0 ? size.ws_col : 80;
}

double megabytes_in(const char* path, std::string_view field) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(field)) return std::stod(line.substr(field.size())) * 1024 / 1e6;
  }
  return 0;
}

/// Ranks read each other's gradients in shared memory. Each counts only its share of such pages.
double peak_megabytes() {
  const double others =
      megabytes_in("/proc/self/status", "RssShmem:") - megabytes_in("/proc/self/smaps_rollup", "Pss_Shmem:");
  return std::round(megabytes_in("/proc/self/status", "VmHWM:") - others);
}

double number_or_nan(const Json& value) {
  return value.is_number() ? value.get<double>() : std::numeric_limits<double>::quiet_NaN();
}

/// A model's added token may be a tab or a line break. An open quote would make a spreadsheet swallow later rows.
std::string tsv_field(const std::string& text) {
  if (!text.starts_with('"') && text.find_first_of("\t\r\n") == std::string::npos) return text;
  std::string field = "\"";
  for (const char letter : text) field.append(letter == '"' ? 2 : 1, letter);
  return field + '"';
}

}  // namespace

Report::Report(Folders folders, std::string experiment, const accel::World& world, bool terminal)
    : folders_(std::move(folders)),
      experiment_(std::move(experiment)),
      ranks_(static_cast<std::size_t>(world.size)),
      quiet_(world.rank != 0),
      progress_(terminal ? terminal_columns() : 0) {
  if (quiet_) return;
  prepare_folder(folders_.results);
  prepare_folder(folders_.model);
}

void Report::say(const std::string& text) {
  if (!quiet_) print(progress_.line(text));
}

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
  throw std::runtime_error(folders_.checkpoints + " holds a run " + why +
                           ". Give another --out, or remove that folder to start again.");
}

std::string Report::history() const {
  Json history(kept);
  history.update({{"experiment", experiment_},
                  {"steps", steps_},
                  {"skipped", skipped_steps_},
                  {"loss", loss_},
                  {"last_line", last_line_}});
  return history.dump();
}

void Report::resume(std::string_view history) {
  const Json saved = Json::parse(history);
  const auto experiment = saved.at("experiment").get<std::string>();
  const Pieces before = split(experiment, "\n"), now = split(experiment_, "\n");
  const auto [was, is] = std::ranges::mismatch(before, now);
  if (was != before.end() && is != now.end()) {
    refuse_checkpoint("with " + std::string(*was) + ", and this one has " + std::string(*is));
  }
  last_line_ = saved.value("last_line", "");
  steps_ = saved.at("steps").get<std::size_t>();
  skipped_steps_ = saved.at("skipped").get<std::size_t>();
  loss_ = number_or_nan(saved.at("loss"));
  for (const auto& [key, value] : saved.items()) {
    if (value.is_string() && key != "experiment" && key != "last_line") kept.emplace(key, value.get<std::string>());
  }
}

/// Keeps the lines of the steps that are not made again, where an earlier run left them.
void Report::open_log() {
  losses_.assign(steps_, std::numeric_limits<float>::quiet_NaN());
  std::string lines;
  std::size_t newest = 0;
  const auto keep = [&](const std::string& line) {
    Json entry = Json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (!entry.is_object() || !entry["step"].is_number_unsigned()) return;
    const auto step = entry["step"].get<std::size_t>();
    if (step == 0 || step > steps_) return;
    losses_[step - 1] = static_cast<float>(number_or_nan(entry["loss"]));
    lines += line + '\n';
    newest = step;
  };
  std::ifstream earlier(path("log.jsonl"));
  for (std::string line; steps_ > 0 && std::getline(earlier, line);) keep(line);
  if (earlier.is_open() && newest + 1 == steps_) keep(last_line_);
  write_file(path("log.jsonl"), lines);
  log_.open(path("log.jsonl"), std::ios::app);
  if (!log_) throw_file_error("write", path("log.jsonl"));
}

void Report::start_training(std::size_t first_step, std::size_t last_step, const char* precision,
                            const std::string& steps) {
  first_step_ = first_step;
  if (first_step_ > last_step) {
    refuse_checkpoint(formatted("at step %zu, and this one ends at step %zu", first_step_, last_step));
  }
  overflow_key_ = std::string("overflowed in ") + precision;
  if (quiet_) return;
  if (first_step_ > 0 && first_step_ == last_step) {
    say("This run is finished, so it is only scored. To train again, give another --out or remove " +
        folders_.checkpoints);
  } else {
    say(formatted("Training in %s for %zu steps of %s", precision, last_step - first_step_, steps.c_str()));
  }
  open_log();
  last_step_ = last_step;
  start_ = Clock::now();
}

void Report::step(const StepRecord& record) {
  ++steps_;
  if (!std::isfinite(record.loss)) kept.emplace(overflow_key_, "");
  skipped_steps_ += record.skipped ? 1 : 0;
  loss_ = record.loss;
  Json line{{"step", steps_},
            {"loss", loss_},
            {"grad_norm", record.gradient_norm},
            {"lr", record.learning_rate},
            {"loss_scale", record.loss_scale},
            {"skipped", record.skipped}};
  if (record.tokens > 0) line["tokens"] = record.tokens;
  last_line_ = line.dump();
  if (quiet_) return;
  line["seconds"] = seconds_ = std::chrono::duration<double>(Clock::now() - start_).count();
  losses_.push_back(static_cast<float>(loss_));
  log_ << line << '\n';
  flush_log();
  if (steps_ <= first_step_) return;
  samples_ += record.samples;
  tokens_ += record.tokens;
  print(progress_.update(standing()));
}

Standing Report::standing() const {
  const bool counts_tokens = tokens_ > 0;
  const double speed = rate(counts_tokens ? tokens_ : samples_);
  return {steps_, last_step_, loss_, speed, seconds_, first_step_, counts_tokens ? "tokens" : "samples"};
}

void Report::draw_losses() const {
  if (!quiet_) write_file(path("loss.svg"), loss_picture(losses_));
}

void Report::finish(const std::vector<Entry>& test, const std::vector<std::string>& predictions, Metrics metrics,
                    const std::string& scores) {
  if (quiet_) return;
  std::string table;
  for (std::size_t i = 0; i < predictions.size(); ++i) {
    table += tsv_field(test.at(i).source) + '\t' + tsv_field(predictions[i]) + '\n';
  }
  write_file(path("predictions.tsv"), table);

  metrics.merge(Metrics{{"world_size", ranks_},
                        {"steps", steps_},
                        {"resumed_from", first_step_},
                        {"skipped_steps", skipped_steps_},
                        {"samples_per_s", rate(samples_)},
                        {"peak_memory_mb", peak_megabytes()},
                        {"final_loss", loss_}});
  Json json;
  for (const auto& [name, figure] : metrics) json[name] = std::visit([](auto value) { return Json(value); }, figure);
  write_file(path("metrics.json"), json.dump(2) + '\n');

  if (const Standing end = standing(); samples_ > 0) {
    say(formatted("%zu steps in %.1f s: %.0f %s/s", steps_ - first_step_, seconds_, end.speed, end.unit) +
        (skipped_steps_ > 0 ? formatted(" (%zu of all steps were skipped)", skipped_steps_) : ""));
  }
  say(scores);
  say("Results are in " + folders_.results);
  if (failed_write_.empty()) return;
  throw std::runtime_error(failed_write_ + ". The other results are in " + folders_.results + ".");
}

}  // namespace seq2seq
