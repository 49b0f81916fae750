#include "options.hpp"

#include <filesystem>
#include <stdexcept>

#include "flags.hpp"
#include "sagemaker.hpp"

namespace seq2seq {
namespace {

void declare(Flags& flags, Options& options, std::optional<std::string>& format) {
  flags.path("--data", options.data, "FILE", "A dictionary, or lines of source<TAB>target [a generated task]");
  flags.path("--test", options.test, "FILE", "Score all of this, and train on all of --data [a tenth of --data]");
  flags.choice("--format", format, {"dictionary", "pairs"},
               "Whether targets are phonemes or text [told from the file]");
  flags.reading(options.reading);
  flags.out(options.out, "");
  flags.number("--epochs", options.epochs, 1, 1e6, "Passes over the data; they set the schedule [3]");
  flags.number("--max-steps", options.max_steps, 0, 1e18, "Stop at this step and evaluate");
  flags.number("--global-batch", options.global_batch, 1, 1e6, "Samples in a step, on all ranks [256]");
  flags.number("--micro-batch", options.micro_batch, 1, 1e6,
               "Most samples in a pass [32; on a GPU 512, unless reproducible]");
  flags.number("--eval-batch", options.eval_batch, 1, 1e6, "Words generated at once [64; 512 on a GPU]");
  flags.number("--beams", options.beams, 1, 64, "Of the search for a word's target; 1 is greedy [1]");
  flags.precision(options.precision);
  flags.number("--learning-rate", options.learning_rate, 0, 1, "At its peak [0.002]");
  flags.number("--dropout", options.dropout, 0, 0.9L, "On each block's output [0]");
  flags.number("--seed", options.seed, 0, UINT64_MAX, "For weights, order and dropout [0]");
  flags.path("--init", options.init, "MODEL", "Start from this model.safetensors");
  flags.number("--checkpoint-every", options.checkpoint_every, 0, 1e18,
               "Steps between saves; 0 for only the last [500]");
  flags.toggle("--background-saves", options.background_saves,
               "Train on while each rank writes its part of a checkpoint");
  flags.toggle("--eval-only", options.eval_only, "Only predict and score, with the model of --init");
  flags.toggle("--transcribe", options.transcribe, "Only answer each line that you type, with the model of --init");
  flags.toggle("--reproducible", options.reproducible, "Give the same bits on any number of ranks");
  flags.toggle("--sharded", options.sharded, "Divide the optimizer's state and work among the ranks");
}

void check_inputs(const Options& options) {
  if (options.transcribe && (!options.init || options.data || options.test || options.eval_only)) {
    throw std::runtime_error("--transcribe needs --init MODEL, and takes neither --data, --test nor --eval-only.");
  }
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

}  // namespace

std::variant<Options, int> parse_options(int argc, const char* const* argv) {
  Options options;
  std::optional<std::string> format;
  Flags flags("seq2seq", "Trains a small transformer on every GPU or core, then generates and scores its test set.");
  declare(flags, options, format);
  const auto status = flags.parse(argc, argv, [&] {
    if (format) options.reading.format = format == "pairs" ? Format::pairs : Format::dictionary;
    if (const auto& job = flags.job()) find_inputs(options, *job);
    check_inputs(options);
    options.model_on_stop = flags.job() && !model_replaces_init(options);  // A job's checkpoints may be kept nowhere.
  });
  if (status) return *status;
  return options;
}

}  // namespace seq2seq
