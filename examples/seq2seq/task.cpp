#include "task.hpp"

#include <algorithm>
#include <stdexcept>

#include "data/files.hpp"
#include "model/saved_model.hpp"
#include "report/format.hpp"

namespace seq2seq {
namespace {

Shape shape_for(const Dataset& data, const std::vector<Tensor>& saved, const std::string& name) {
  Shape shape{.source_tokens = data.alphabets.source.size(), .target_tokens = data.alphabets.target.size()};
  const auto table = std::ranges::find(saved, "position.weight", &Tensor::name);
  if (table == saved.end() || table->shape.size() != 2 || table->shape[0] > max_symbols + 1) {
    shape.positions = std::max(shape.positions, static_cast<int>(data.longest));
    return shape;
  }
  shape.positions = static_cast<int>(table->shape[0]);
  if (data.longest <= table->shape[0]) return shape;
  throw std::runtime_error(
      formatted("%s, line %zu: the entry needs %zu positions, and the saved model has %d. Remove "
                "it, or train without --init.",
                name.c_str(), data.longest_line, data.longest, shape.positions));
}

}  // namespace

Task load_task(const Options& options, int ranks, bool on_cpu) {
  SavedModel saved;
  if (options.init) saved = from_safetensors(*options.init, read_file(*options.init, max_model_mebibytes, ranks));
  Corpus corpus = options.data ? parse_corpus(*options.data, read_file(*options.data, max_corpus_mebibytes, ranks))
                               : generated_corpus();
  const std::string name = corpus.name;
  const std::size_t skipped = corpus.skipped_lines;
  Dataset data(std::move(corpus), std::move(saved.alphabets));
  if (data.train.size() == 0 && !options.eval_only) {
    throw std::runtime_error(name + " leaves nothing to train on: all of its sources fall in the test set. Add more.");
  }

  std::string description = options.data ? "" : "No --data was given, so this run learns to spell words backwards.\n";
  description += formatted("%s: %zu training pairs, %zu test words", name.c_str(), data.train.size(), data.test.size());
  if (skipped > 0) description += formatted(" (skipped %zu comment or header lines)", skipped);

  // A small pass keeps a CPU's activations in its cache; a large one keeps a GPU busy. Neither depends on the ranks.
  const std::size_t micro_batch = std::min(options.micro_batch.value_or(on_cpu ? 32 : 512), options.global_batch);
  const std::size_t eval_batch = options.eval_batch.value_or(on_cpu ? 64 : 512);
  const std::size_t share = (options.global_batch - 1) / static_cast<std::size_t>(ranks) + 1;
  const std::size_t largest_pass = options.eval_only ? 0 : std::min(micro_batch, share);
  const ModelOptions model{
      .shape = shape_for(data, saved.tensors, name),
      .precision = options.precision,
      .dropout = options.dropout,
      .seed = options.seed,
      .max_rows = std::max({rows_needed(data.train.sources, largest_pass),
                            rows_needed(data.train.targets, largest_pass), rows_needed(data.test_sources, eval_batch)}),
      .max_generated = static_cast<int>(std::min(eval_batch, data.test.size()))};
  if (options.init && saved.tensors.empty()) throw std::runtime_error(*options.init + " holds no tensors.");
  return {std::move(description), std::move(data), std::move(saved.tensors), micro_batch, eval_batch, model};
}

}  // namespace seq2seq
