#include "task.hpp"

#include <algorithm>
#include <cinttypes>
#include <numeric>
#include <stdexcept>

#include "data/files.hpp"
#include "data/hash.hpp"
#include "report/format.hpp"

namespace seq2seq::t5 {
namespace {

enum class Use { training, test };

struct Tokenized {
  std::vector<Entry> lines;
  Pairs pairs;
  std::vector<std::size_t> lengths;  ///< Of both sides, with their end marks.
  std::size_t longest_side = 0, longest_pair = 0, longest_line = 0;
  Hash hash;
  std::string description;
};

/// `place` is for messages.
void check_side(const Tokens& tokens, const char* side, const std::string& place, const Options& options,
                const Config& config) {
  if (tokens.size() + 1 > options.max_length) {
    throw std::runtime_error(
        formatted("%s: the %s has %zu tokens, and the limit is %zu. Shorten or remove it, or raise "
                  "--max-length.",
                  place.c_str(), side, tokens.size() + 1, options.max_length));
  }
  if (tokens.empty() || std::ranges::max(tokens) < config.vocabulary) return;
  throw std::runtime_error(formatted("%s: the %s has token %d, and the model has only %d. Is spiece.model its own?",
                                     place.c_str(), side, std::ranges::max(tokens), config.vocabulary));
}

Tokenized tokenize(const std::optional<std::string>& path, Use use, const Options& options,
                   const Pretrained& pretrained, int ranks) {
  Tokenized file;
  if (!path) return file;
  Corpus corpus = parse_pairs(*path, read_file(*path, max_corpus_mebibytes, ranks), options.reading);
  if (use == Use::test && corpus.damaged_line > 0) {  // Without it, later predictions would be in the wrong rows.
    throw std::runtime_error(
        formatted("%s, line %zu: it has a control character or a stray byte. Mend it, or name the file's encoding, as "
                  "in --encoding windows-1252.",
                  path->c_str(), corpus.damaged_line));
  }
  std::vector<std::size_t> with_unknown;
  for (const Entry& entry : corpus.entries) {
    Tokens source = pretrained.tokenizer.encode(options.prefix + entry.source);
    const Tokens target = pretrained.tokenizer.encode(entry.targets[0]);
    const std::string place = formatted("%s, line %zu", path->c_str(), entry.line);
    check_side(source, "source", place, options, pretrained.config);
    check_side(target, "target", place, options, pretrained.config);
    if (pretrained.tokenizer.has_unknown(source) || pretrained.tokenizer.has_unknown(target)) {
      with_unknown.push_back(entry.line);
    }
    source.push_back(pretrained.config.end_token);
    file.pairs.sources.push_back(source);
    file.pairs.targets.push_back(target);
    file.lengths.push_back(source.size() + target.size() + 1);
    file.longest_side = std::max({file.longest_side, source.size(), target.size() + 1});
    if (file.lengths.back() > file.longest_pair) file.longest_line = entry.line;
    file.longest_pair = std::max(file.longest_pair, file.lengths.back());
    file.hash.add(source).add("\t").add(target).add("\n");
  }
  if (!with_unknown.empty()) {
    corpus.notes.push_back(formatted("%zu pair(s) have a character that the tokenizer lacks, the first on line %zu.",
                                     with_unknown.size(), with_unknown[0]));
  }
  file.description =
      formatted("\n%s: %zu %s pairs of %zu tokens", path->c_str(), file.pairs.size(),
                use == Use::test ? "test" : "training", std::reduce(file.lengths.begin(), file.lengths.end())) +
      remarks_on(corpus);
  file.lines = std::move(corpus.entries);
  return file;
}

/// The flag's value, or else the usual one, raised to hold the longest pair.
std::size_t budget_of(std::optional<std::size_t> given, const char* flag, std::size_t usual, const Tokenized& data,
                      const Options& options) {
  if (!given || *given >= data.longest_pair) return given.value_or(std::max(usual, data.longest_pair));
  throw std::runtime_error(formatted("%s, line %zu: the pair has %zu tokens, and %s is %zu. Raise it.",
                                     options.data.value_or("").c_str(), data.longest_line, data.longest_pair, flag,
                                     *given));
}

}  // namespace

Task::Task(const Options& options, int ranks, bool on_cpu)
    : pretrained(options.model), eval_batch(options.eval_batch.value_or(64)) {
  Tokenized data = tokenize(options.data, Use::training, options, pretrained, ranks);
  Tokenized held_out = tokenize(options.test, Use::test, options, pretrained, ranks);

  // Reproducible passes are dealt whole, so there must be enough of them, and the same on any device.
  budget.pass = budget_of(options.micro_tokens, "--micro-tokens",
                          options.reproducible ? 512
                          : on_cpu             ? 1280
                                               : 8192,
                          data, options);
  budget.step = options.global_batch ? 0 : budget_of(options.batch_tokens, "--batch-tokens", 2048, data, options);
  budget.lengths = std::move(data.lengths);
  sampler = {.size = data.pairs.size(),
             .global_batch = options.global_batch.value_or(0),
             .seed = options.seed,
             .fixed_micro_batches = options.reproducible};
  steps = options.global_batch ? formatted("%zu samples", sampler.global_batch) : formatted("%zu tokens", budget.step);

  const auto longest = static_cast<int>(std::max(data.longest_side, held_out.longest_side));
  architecture = architecture_of(pretrained.config, std::max(longest, options.max_new_tokens));
  // A pass is never larger than a step, which passes its budget by less than two pairs. Scoring wants 2,048 or so.
  const std::size_t step = budget.step + (options.global_batch.value_or(0) + 2) * data.longest_pair;
  const std::size_t rows = std::min(budget.pass, std::max<std::size_t>(step, 2048));
  model = {.precision = options.precision,
           .dropout = options.dropout.value_or(pretrained.config.dropout),
           .seed = options.seed,
           .pretrained = true,
           .in_units = true,
           .max_rows = std::max(static_cast<int>(rows), longest),
           .max_generated = static_cast<int>(std::min(eval_batch, held_out.pairs.size())),
           .search = {options.beams, options.max_new_tokens}};

  const Config& config = pretrained.config;
  description = formatted("%s: a T5 of %d + %d layers and width %d", options.model.c_str(), config.encoder_layers,
                          config.decoder_layers, config.width);
  for (const std::string& note : pretrained.notes) description += "\n  " + note;
  description += data.description + held_out.description;
  experiment =
      formatted("--model of hash %016" PRIx64 "\n--prefix and --data of hash %016" PRIx64 "\n--dropout %g\n",
                pretrained.hash, data.hash.value, static_cast<double>(model.dropout)) +
      (options.reproducible ? formatted("--reproducible --micro-tokens %zu\n", budget.pass) : "no --reproducible\n");
  evaluation = formatted("%016" PRIx64 " %d %d", held_out.hash.value, options.beams, options.max_new_tokens);
  train = std::move(data.pairs);
  test = std::move(held_out.pairs);
  test_lines = std::move(held_out.lines);
}

}  // namespace seq2seq::t5
