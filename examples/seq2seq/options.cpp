#include "options.hpp"

#include <accel/job/precision.hpp>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <vector>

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
  std::optional<std::string> out, precision;
};

void declare(CLI::App& app, Options& options, Texts& texts) {
  const auto add = [&](const char* flag, auto& value, const char* type, const char* help) {
    return app.add_option(flag, value, help)->type_name(type)->take_last();
  };
  const CLI::Validator path([](const std::string& text) { return text.empty() ? "the path is empty" : ""; }, "");
  add("--data", options.data, "FILE", "CMUdict, or lines of source<TAB>target [a generated task]")->check(path);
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
  } catch (const CLI::Success& help) {
    return app.exit(help);
  }
  if (options.eval_only && !options.init) throw std::runtime_error("--eval-only needs a model: add --init MODEL.");
  options.precision = precision_of(texts.precision);
  options.out = folders_of(texts.out, job);
  if (job) find_inputs(options, *job);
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
