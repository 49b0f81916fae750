#include "results.hpp"

#include <algorithm>
#include <string>

#include "report/format.hpp"
#include "score.hpp"

namespace seq2seq {

void show_samples(Report& report, const Dataset& data, Model& model, std::size_t epoch) {
  const std::size_t count = std::min<std::size_t>(4, data.test.size());
  if (count == 0) return;
  std::vector<std::size_t> indices(count);
  for (std::size_t i = 0; i < count; ++i) indices[i] = (2 * i + 1) * data.test.size() / (2 * count);
  const auto generated = model.generate(data.test_sources, indices);
  report.say(formatted("After epoch %zu:", epoch + 1));
  for (std::size_t i = 0; i < count; ++i) {
    const Entry& entry = data.test[indices[i]];
    const std::string guess = data.alphabets.target.decode(generated[i]);
    const bool right = std::ranges::find(entry.targets, guess) != entry.targets.end();
    report.say("  " + entry.source + " -> " + guess + (right ? "  (right)" : "  (should be " + entry.targets[0] + ")"));
  }
}

void report_scores(Report& report, const Dataset& data, const std::vector<Tokens>& generated) {
  std::vector<std::string> predictions;
  predictions.reserve(generated.size());
  for (const Tokens& tokens : generated) predictions.push_back(data.alphabets.target.decode(tokens));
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
                    : formatted("%s %.2f%%  WER %.2f%%", phonemes ? "PER" : "CER", 100 * rates.symbol_error_rate,
                                100 * rates.word_error_rate));
}

}  // namespace seq2seq
