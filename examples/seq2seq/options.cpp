#include "options.hpp"

#include <accel/job/precision.hpp>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <vector>

#include "data/files.hpp"
#include "data/text.hpp"
#include "report/format.hpp"
#include "sagemaker.hpp"

namespace seq2seq {
namespace {

using accel::DataType;
using Job = std::optional<accel::SageMaker>;

/// Takes 10000.0 and 1e4 for a whole number too, as tuning jobs write them, and 010 for ten.
CLI::Validator number(long double least, long double most, bool whole = true) {
  const auto check = [=](std::string& text) -> std::string {
    char* end = nullptr;
    const long double value = std::strtold(text.c_str(), &end);
    const bool in_range = value >= least && value <= most;
    if (text.empty() || *end != '\0' || !in_range || (whole && value != std::floor(value))) {
      return formatted(
          whole ? "`%s` is not a whole number from %.0Lf to %.0Lf" : "`%s` is not a number from %Lg to %Lg",
          text.c_str(), least, most);
    }
    if (whole) text = formatted("%.0Lf", std::abs(value));
    return "";
  };
  return {check, ""};
}

CLI::Validator column_number() { return number(1, 1e4); }

/// The hyperparameters, then the command line, which therefore wins. SageMaker's toolkit repeats them there as Python
/// text: `--eval_only True`, and an empty word for None.
std::vector<std::string> arguments_of(const CLI::App& app, const std::vector<std::string>& command, const Job& job) {
  std::vector<std::string> given, arguments;
  if (job) given = hyperparameter_flags(*job);
  given.insert(given.end(), command.begin(), command.end());
  for (std::string& word : given) {
    if (word.starts_with("--")) std::replace(word.begin(), std::ranges::find(word, '='), '_', '-');
    const bool follows_flag = !arguments.empty() && arguments.back().starts_with("--");
    const CLI::Option* before = follows_flag ? app.get_option_no_throw(arguments.back()) : nullptr;
    const bool truth =
        word == "True" || word == "true" || word == "1" || word == "False" || word == "false" || word == "0";
    if (before != nullptr && job && word.empty()) {
      arguments.pop_back();
    } else if (before != nullptr && before->get_expected_max() == 0 && truth) {
      arguments.back() += "=" + word;
    } else {
      arguments.push_back(std::move(word));
    }
  }
  return {arguments.rbegin(), arguments.rend()};  // CLI11 reads from the back.
}

/// The flags that Options holds in another form.
struct Texts {
  std::optional<std::string> out, precision, format, source_columns;
};

void declare(CLI::App& app, Options& options, Texts& texts) {
  const auto add = [&](const char* flag, auto& value, const char* type, const char* help) {
    return app.add_option(flag, value, help)->type_name(type)->take_last();
  };
  const CLI::Validator path([](const std::string& text) { return text.empty() ? "the path is empty" : ""; }, "");
  add("--data", options.data, "FILE", "A dictionary, or lines of source<TAB>target [a generated task]")->check(path);
  add("--test", options.test, "FILE", "Score all of this, and train on all of --data [a tenth of --data]")->check(path);
  add("--format", texts.format, "", "Whether targets are phonemes or text [told from the file]")
      ->check(CLI::IsMember({"dictionary", "pairs"}));
  add("--source-columns", texts.source_columns, "1,3", "The columns that are joined into the source");
  add("--target-column", options.reading.columns.target, "N", "The target's column")->transform(column_number());
  add("--encoding", options.reading.encoding, "NAME", "Such as latin1 [UTF-8, or as a byte-order mark says]")
      ->check([](const std::string& name) { return name.empty() ? "the name is empty" : ""; });
  add("--out", texts.out, "DIR", "Where the results go [out]")->check(path);
  add("--epochs", options.epochs, "N", "Passes over the data; they set the schedule [3]")->transform(number(1, 1e6));
  add("--max-steps", options.max_steps, "N", "Stop at this step and evaluate")->transform(number(0, 1e18));
  add("--global-batch", options.global_batch, "N", "Samples in a step, on all ranks [256]")->transform(number(1, 1e6));
  add("--micro-batch", options.micro_batch, "N", "Most samples in a pass [32; on a GPU 512, unless reproducible]")
      ->transform(number(1, 1e6));
  add("--eval-batch", options.eval_batch, "N", "Words generated at once [64; 512 on a GPU]")->transform(number(1, 1e6));
  add("--precision", texts.precision, "", "Of activations and their gradients [fp32]")
      ->check(CLI::IsMember({"fp32", "bf16", "fp16"}));
  add("--learning-rate", options.learning_rate, "X", "At its peak [0.002]")->transform(number(0, 1, false));
  add("--dropout", options.dropout, "X", "On each block's output [0]")->transform(number(0, 0.9L, false));
  add("--seed", options.seed, "N", "For weights, order and dropout [0]")->transform(number(0, UINT64_MAX));
  add("--init", options.init, "MODEL", "Start from this model.safetensors")->check(path);
  add("--checkpoint-every", options.checkpoint_every, "N", "Steps between saves; 0 for only the last [500]")
      ->transform(number(0, 1e18));
  app.add_flag("--eval-only", options.eval_only, "Only predict and score, with the model of --init")->take_last();
  app.add_flag("--reproducible", options.reproducible, "Give the same bits on any number of ranks")->take_last();
  app.add_flag("--sharded", options.sharded, "Divide the optimizer's state and work among the ranks")->take_last();
  // What launchers add: SageMaker's `train`, and torch.distributed.launch's rank, which accel reads elsewhere.
  app.add_option("train")->check(CLI::IsMember({"train"}))->group("");
  app.add_option("--local-rank")->take_last()->group("");
}

DataType precision_of(const std::optional<std::string>& name) {
  for (const DataType type : {DataType::f32, DataType::f16, DataType::bf16}) {
    if (name == precision_name(type)) return type;
  }
  return accel::offered_precision().value_or(DataType::f32);
}

/// Takes [1, 3] too, as a Python list arrives from SageMaker.
std::vector<std::size_t> source_columns_of(const std::string& list, std::optional<std::size_t> target) {
  std::vector<std::size_t> columns;
  for (const auto item : split(list, ", []()")) {
    std::string text(item);
    if (const std::string fault = column_number()(text); !fault.empty())
      throw std::runtime_error("--source-columns: " + fault);
    columns.push_back(std::stoul(text));
    if (columns.back() == target)
      throw std::runtime_error("--source-columns and --target-column both name column " + text + ".");
  }
  if (columns.empty()) throw std::runtime_error("--source-columns names no column. Give a list such as 1,3.");
  return columns;
}

void check_inputs(const Options& options) {
  if (options.eval_only && !options.init) throw std::runtime_error("--eval-only needs a model: add --init MODEL.");
  if (options.data || (options.test && options.eval_only)) return;
  if (options.test) throw std::runtime_error("--test needs --data to train on, or --init MODEL --eval-only.");
  if (const std::string flags = as_flags(options.reading); !flags.empty()) {
    throw std::runtime_error("there is no file to read with" + flags + ". Add --data FILE.");
  }
}

/// A run resumes only with the --init that it began with, so a stop must not replace that file.
bool model_replaces_init(const Options& options) {
  std::error_code missing;
  return options.init && std::filesystem::equivalent(*options.init, options.out.model_file(), missing);
}

int print_help(const CLI::App& app) {
  if (std::fputs(app.help().c_str(), stdout) < 0 || std::fflush(stdout) != 0) throw_file_error("write", "the help");
  return 0;
}

Folders folders_of(const std::optional<std::string>& out, const Job& job) {
  if (job && !out) return {job->output_dir(), job->model_dir(), job->checkpoint_dir()};
  const std::string folder = out.value_or("out");
  return {folder, folder, folder + "/checkpoints"};
}

std::variant<Options, int> parse(const std::vector<std::string>& command, const Job& job) {
  Options options;
  Texts texts;
  CLI::App app("Trains a small transformer on every GPU or core, then generates and scores its test set.", "seq2seq");
  declare(app, options, texts);
  try {
    app.parse(arguments_of(app, command, job));
  } catch (const CLI::Success&) {
    return print_help(app);
  }
  Reading& reading = options.reading;
  if (texts.format) reading.format = texts.format == "pairs" ? Format::pairs : Format::dictionary;
  if (texts.source_columns) reading.columns.source = source_columns_of(*texts.source_columns, reading.columns.target);
  options.precision = precision_of(texts.precision);
  options.out = folders_of(texts.out, job);
  if (job) find_inputs(options, *job);
  check_inputs(options);
  options.model_on_stop = job && !model_replaces_init(options);  // A job's checkpoints may be kept nowhere.
  return options;
}

}  // namespace

const char* precision_name(DataType precision) {
  return precision == DataType::f32 ? "fp32" : precision == DataType::f16 ? "fp16" : "bf16";
}

std::variant<Options, int> parse_options(int argc, const char* const* argv) {
  Job job;
  try {
    job = accel::SageMaker::detect();
    return parse({argv + 1, argv + argc}, job);
  } catch (const std::exception& error) {
    if (job) job->report_failure(error.what());
    std::fprintf(stderr, "seq2seq: %s\nRun with --help for the options.\n", error.what());
    return 2;
  }
}

}  // namespace seq2seq
