#include "results.hpp"

#include <algorithm>
#include <string>

#include "report/format.hpp"
#include "score.hpp"

namespace seq2seq {
namespace {

/// At most `count` indices below `size`, evenly spread.
std::vector<std::size_t> spread(std::size_t count, std::size_t size) {
  std::vector<std::size_t> indices(std::min(count, size));
  for (std::size_t i = 0; i < indices.size(); ++i) indices[i] = (2 * i + 1) * size / (2 * indices.size());
  return indices;
}

std::string judged(const Entry& entry, const std::string& guess) {
  const bool right = std::ranges::find(entry.targets, guess) != entry.targets.end();
  return "  " + entry.source + " -> " + guess + (right ? "  (right)" : "  (should be " + entry.targets[0] + ")");
}

std::string spelt_out(const Score& rates, bool phonemes) {
  const char* const meaning =
      phonemes
          ? "  PER is the phoneme error rate: wrong, missing and extra sounds, as a share of the right ones.\n"
            "  WER is the word error rate: the share of words with any mistake. Lower is better."
          : "  CER is the character error rate: wrong, missing and extra characters, as a share of the right ones.\n"
            "  WER is the word error rate: the same for whole words. Lower is better.";
  return formatted("%s %.2f%%  WER %.2f%%\n%s", phonemes ? "PER" : "CER", 100 * rates.symbol_error_rate,
                   100 * rates.word_error_rate, meaning);
}

}  // namespace

void show_samples(Report& report, const Dataset& data, Model& model, std::size_t epoch) {
  const std::vector<std::size_t> indices = spread(4, data.test.size());
  if (indices.empty()) return;
  const auto generated = model.generate(data.test_sources, indices);
  report.say(formatted("After epoch %zu:", epoch + 1));
  for (std::size_t i = 0; i < indices.size(); ++i) {
    report.say(judged(data.test[indices[i]], data.alphabets.target.decode(generated[i])));
  }
}

void report_scores(Report& report, const Dataset& data, const std::vector<Tokens>& generated) {
  std::vector<std::string> predictions;
  predictions.reserve(generated.size());
  for (const Tokens& tokens : generated) predictions.push_back(data.alphabets.target.decode(tokens));
  if (!predictions.empty()) report.say("Some of the answers for the test set:");
  for (const std::size_t i : spread(6, predictions.size())) report.say(judged(data.test[i], predictions[i]));
  const bool phonemes = data.alphabets.target.unit() == Unit::phoneme;
  const Score rates = score(data.test, predictions, data.alphabets.target.unit());
  Metrics metrics{{"train_pairs", data.train.size()},
                  {"test_words", data.test.size()},
                  {"per", rates.symbol_error_rate},
                  {"wer", rates.word_error_rate}};
  if (!phonemes) metrics["cer"] = rates.symbol_error_rate;
  report.finish(data.test, predictions, metrics,
                generated.empty()
                    ? "No source falls in the test set, which takes about one in ten, so there is no score."
                    : spelt_out(rates, phonemes));
}

}  // namespace seq2seq
