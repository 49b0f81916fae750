#include "task.hpp"

#include <algorithm>
#include <cinttypes>
#include <stdexcept>

#include "data/files.hpp"
#include "data/hash.hpp"
#include "flags.hpp"
#include "report/format.hpp"
#include "saved_model.hpp"

namespace seq2seq {
namespace {

Sizes sizes_for(const Dataset& data, const SavedModel& saved, const std::string& name) {
  Sizes sizes{.source_tokens = data.alphabets.source.size(), .target_tokens = data.alphabets.target.size()};
  const auto longest = static_cast<int>(data.longest);
  sizes.positions = saved.positions.value_or(std::max(sizes.positions, longest));
  if (longest <= sizes.positions) return sizes;
  throw std::runtime_error(
      formatted("%s, line %zu: the entry needs %zu positions, and the saved model has %d. Remove "
                "it, or train without --init.",
                name.c_str(), data.longest_line, data.longest, sizes.positions));
}

std::string describe_experiment(const Options& options, const Pairs& pairs, const SavedModel& saved,
                                std::size_t micro_batch) {
  Hash data;
  for (std::size_t i = 0; i < pairs.size(); ++i) data.add(pairs.sources[i]).add("\t").add(pairs.targets[i]).add("\n");
  return formatted("--data of hash %016" PRIx64 "\n--precision %s\n--dropout %g\n", data.value,
                   precision_name(options.precision), static_cast<double>(options.dropout)) +
         (options.init ? formatted("--init of hash %016" PRIx64 "\n", saved.hash) : "no --init\n") +
         (options.reproducible ? formatted("--reproducible --micro-batch %zu\n", micro_batch) : "no --reproducible\n");
}

/// A reading that carries over, and the file or folder that it comes from.
struct Earlier {
  std::optional<Reading> reading;
  std::string origin;
};

Corpus read_corpus(const std::string& path, const Options& options, const Earlier& earlier, int ranks) {
  const std::string bytes = read_file(path, max_corpus_mebibytes, ranks);
  const Reading reading = reading_for(bytes, options.reading, earlier.reading);
  if (as_flags(reading) == as_flags(options.reading) && !reading.original_rules) {
    return parse_corpus(path, bytes, reading);
  }
  try {
    Corpus corpus = parse_corpus(path, bytes, reading);
    corpus.notes.push_back("That reading is kept from " + earlier.origin + ".");
    return corpus;
  } catch (const std::runtime_error& fault) {
    const std::string flags = as_flags(reading);
    throw std::runtime_error(std::string(fault.what()) + " The reading is kept from " + earlier.origin +
                             (flags.empty() ? "." : ":" + flags + "."));
  }
}

struct Inputs {
  std::string description;
  Dataset data;
  Reading reading;
  Sizes sizes;
};

/// The file of --data, or the generated task.
Inputs load_data(const Options& options, const SavedModel& saved, const Earlier& earlier, int ranks) {
  Corpus corpus = options.data ? read_corpus(*options.data, options, earlier, ranks) : generated_corpus();
  const std::string name = corpus.name, remarks = options.data ? remarks_on(corpus) : "";
  Reading reading = corpus.reading;
  Dataset data(std::move(corpus), saved.alphabets, /*hold_out=*/!options.test);
  if (data.train.size() == 0 && !options.eval_only) {
    throw std::runtime_error(name + " leaves nothing to train on: all of its sources fall in the test set. Add more.");
  }
  std::string description = options.data ? "" : "No --data was given, so this run learns to spell words backwards.\n";
  description += formatted("%s: %zu training pairs", name.c_str(), data.train.size());
  if (!options.test) description += formatted(", %zu test words", data.test.size());
  const Sizes sizes = sizes_for(data, saved, name);
  return {description + remarks, std::move(data), std::move(reading), sizes};
}

/// For scoring --test with no --data.
Inputs without_data(const Options& options, const SavedModel& saved) {
  if (!saved.alphabets) {
    throw std::runtime_error(*options.init + " holds no alphabets. Add --data with the file that it was trained on.");
  }
  Dataset data({.name = *options.init, .reading = *saved.reading}, saved.alphabets);
  const Sizes sizes = sizes_for(data, saved, *options.init);
  return {"", std::move(data), *saved.reading, sizes};
}

Inputs load_inputs(const Options& options, const SavedModel& saved, const std::string& resumed, int ranks) {
  const Earlier stored = resumed.empty() ? Earlier{saved.reading, options.init.value_or("")}
                                         : Earlier{reading_from_json(resumed), options.out.checkpoints};
  Inputs inputs =
      options.test && !options.data ? without_data(options, saved) : load_data(options, saved, stored, ranks);
  if (!options.test) return inputs;

  Corpus test = read_corpus(*options.test, options, {inputs.reading, options.data.value_or(stored.origin)}, ranks);
  if (options.data) inputs.description += '\n';
  inputs.description += formatted("%s: %zu test words", test.name.c_str(), test.entries.size()) + remarks_on(test);
  for (const std::string& note :
       inputs.data.add_test_file(std::move(test), static_cast<std::size_t>(inputs.sizes.positions))) {
    inputs.description += "\n  " + note;
  }
  return inputs;
}

}  // namespace

ModelOptions model_options(const Options& options, const Sizes& sizes, int max_rows, int max_generated) {
  return {.precision = options.precision,
          .dropout = options.dropout,
          .seed = options.seed,
          .pretrained = options.init.has_value(),
          .max_rows = max_rows,
          .max_generated = max_generated,
          .search = {options.beams, sizes.positions - 1}};
}

Task load_task(const Options& options, const std::string& resumed, int ranks, bool on_cpu) {
  const SavedModel saved = options.init ? SavedModel(*options.init) : SavedModel();
  auto [description, data, reading, sizes] = load_inputs(options, saved, resumed, ranks);

  // A small pass keeps a CPU's activations in its cache; a large one keeps a GPU busy. Neither depends on the ranks.
  // Reproducible passes are dealt whole, so there must be enough of them for all GPUs.
  const std::size_t usual_pass = on_cpu || options.reproducible ? 32 : 512;
  const std::size_t micro_batch = std::min(options.micro_batch.value_or(usual_pass), options.global_batch);
  const std::size_t eval_batch = options.eval_batch.value_or(on_cpu ? 64 : 512);
  const std::size_t share =
      options.reproducible ? micro_batch : (options.global_batch - 1) / static_cast<std::size_t>(ranks) + 1;
  const std::size_t largest_pass = options.eval_only ? 0 : std::min(micro_batch, share);
  const int rows =
      std::max({rows_needed(data.train.sources, largest_pass), rows_needed(data.train.targets, largest_pass),
                rows_needed(data.test_sources, eval_batch)});
  const ModelOptions model =
      model_options(options, sizes, rows, static_cast<int>(std::min(eval_batch, data.test.size())));
  std::string experiment = describe_experiment(options, data.train, saved, micro_batch);
  return {std::move(description), std::move(data), std::move(reading), micro_batch, eval_batch, sizes, model,
          std::move(experiment)};
}

}  // namespace seq2seq
