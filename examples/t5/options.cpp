#include "options.hpp"

#include <algorithm>
#include <filesystem>
#include <stdexcept>

#include "flags.hpp"

namespace seq2seq::t5 {
namespace {

/// Flags that become options only after they have been read.
struct Given {
  std::optional<std::string> model, shard;
  bool sharded = false;
};

accel::Sharding sharding_of(const Given& given) {
  const std::string level = given.shard.value_or("optimizer");
  if (given.sharded && level != "optimizer")
    throw std::runtime_error("--sharded and --shard " + level + " disagree. Give one.");
  using enum accel::Sharding;
  return level == "none" ? none : level == "gradients" ? gradients : level == "weights" ? weights : optimizer;
}

void declare(Flags& flags, Options& options, Given& given) {
  flags.path("--model", given.model, "FOLDER", "A T5 or Flan-T5, as the Hugging Face hub has it");
  flags.path("--data", options.data, "FILE", "Lines of source<TAB>target to train on");
  flags.path("--test", options.test, "FILE", "Such lines to score, before and after");
  flags.text("--prefix", options.prefix, "Goes before each source, such as 'translate English to German: '");
  flags.reading(options.reading);
  flags.out(options.out, "/model");
  flags.number("--epochs", options.epochs, 1, 1e6, "Passes over the data [1, or as many as --max-steps needs]");
  flags.number("--max-steps", options.max_steps, 0, 1e18, "Stop at this step and evaluate");
  flags.number("--batch-tokens", options.batch_tokens, 1, 1e9,
               "Source and target tokens in a step, on all ranks [2048]");
  flags.number("--global-batch", options.global_batch, 1, 1e6, "Samples in a step, in place of --batch-tokens");
  flags.number("--micro-tokens", options.micro_tokens, 1, 1e6,
               "Most tokens in a pass [1280; 8192 on a GPU; 512 if reproducible]");
  flags.number("--max-length", options.max_length, 2, 16384, "Most tokens in a source or a target [512]");
  flags.number("--learning-rate", options.learning_rate, 0, 1, "It stays the same throughout [0.0003]");
  flags.number("--dropout", options.dropout, 0, 0.9L, "In all of T5's places for it [as in the model's config]");
  flags.number("--beams", options.beams, 1, 64, "Of the search for a target; 1 is greedy [1]");
  flags.number("--max-new-tokens", options.max_new_tokens, 1, 16384, "Most tokens in a prediction [128]");
  flags.number("--eval-batch", options.eval_batch, 1, 1e6, "Sources generated at once [64]");
  flags.precision(options.precision);
  flags.choice("--shard", given.shard, {"none", "optimizer", "gradients", "weights"},
               "What is divided among the ranks, along with those before it [optimizer]");
  flags.toggle("--sharded", given.sharded, "The same as --shard optimizer");
  flags.number("--seed", options.seed, 0, UINT64_MAX, "For order and dropout [0]");
  flags.number("--checkpoint-every", options.checkpoint_every, 0, 1e18,
               "Steps between saves; 0 for only the last [500]");
  flags.toggle("--background-saves", options.background_saves,
               "Train on while each rank writes its part of a checkpoint");
  flags.toggle("--reproducible", options.reproducible, "Give the same bits on any number of ranks");
}

void check(const Options& options) {
  if (options.model.empty())
    throw std::runtime_error("give a model with --model FOLDER. `./run finetune` fetches one.");
  if (!options.data && !options.test)
    throw std::runtime_error("give --data FILE to train on, --test FILE to score, or both.");
  if (!options.data && (options.epochs || options.max_steps > 0U)) {
    throw std::runtime_error("--epochs and --max-steps need --data FILE to train on.");
  }
  if (options.global_batch && options.batch_tokens) {
    throw std::runtime_error("--global-batch and --batch-tokens both set the size of a step. Give one.");
  }
  std::error_code missing;
  if (options.data && std::filesystem::equivalent(options.model, options.out.model, missing)) {
    throw std::runtime_error("the result would replace " + options.model +
                             ", which it starts from. Give another --out.");
  }
}

}  // namespace

std::size_t Options::steps(std::size_t in_an_epoch) const {
  if (!epochs) return max_steps.value_or(in_an_epoch);
  return std::min(*epochs * in_an_epoch, max_steps.value_or(SIZE_MAX));
}

std::variant<Options, int> parse_options(int argc, const char* const* argv) {
  Options options;
  Given given;
  Flags flags("t5", "Fine-tunes a pretrained T5 on every GPU or core, then generates and scores its test set.");
  declare(flags, options, given);
  const auto status = flags.parse(argc, argv, [&] {
    options.model = given.model.value_or("");
    options.sharding = sharding_of(given);
    options.model_on_stop = flags.job().has_value();             // A job's checkpoints may be kept nowhere.
    if (!options.data) options.out.model = options.out.results;  // No model is written, so it needs no folder.
    check(options);
  });
  if (status) return *status;
  return options;
}

}  // namespace seq2seq::t5
