#include "results.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "report/format.hpp"
#include "scores.hpp"

namespace seq2seq::t5 {
namespace {

struct Scores {
  double loss = NAN, bleu = NAN, chrf = NAN;
  Texts samples{};  ///< The predictions for `sample_lines`.

  [[nodiscard]] std::string line() const { return formatted("loss %.4f  BLEU %.2f  chrF %.2f", loss, bleu, chrf); }
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Scores, loss, bleu, chrf, samples)

std::vector<std::size_t> sample_lines(const Task& task) {
  std::vector<std::size_t> lines(std::min<std::size_t>(4, task.test.size()));
  for (std::size_t i = 0; i < lines.size(); ++i) lines[i] = (2 * i + 1) * task.test.size() / (2 * lines.size());
  return lines;
}

Texts predictions_of(const Task& task, const Outputs& outputs) {
  Texts texts;
  for (const Tokens& tokens : outputs.generated) texts.push_back(task.pretrained.tokenizer.decode(tokens));
  return texts;
}

Scores scores_of(const Task& task, const Outputs& outputs, const Texts& predictions) {
  if (predictions.empty()) return {};
  Texts references;
  double tokens = 0;
  for (std::size_t i = 0; i < task.test.size(); ++i) {
    references.push_back(task.test_lines[i].targets[0]);
    tokens += static_cast<double>(task.test.targets[i].size() + 1);
  }
  Scores scores{std::accumulate(outputs.losses.begin(), outputs.losses.end(), 0.0) / tokens,
                bleu(predictions, references), chrf(predictions, references)};
  for (const std::size_t line : sample_lines(task)) scores.samples.push_back(predictions[line]);
  return scores;
}

/// Scores of another test set, or of another search, cannot be compared.
std::string before_key(const Task& task) { return "before " + task.evaluation; }

}  // namespace

void report_before(Report& report, const Task& task, const Outputs& outputs) {
  const Scores scores = scores_of(task, outputs, predictions_of(task, outputs));
  report.kept[before_key(task)] = nlohmann::json(scores).dump();
  report.say("Before: " + scores.line());
}

void report_after(Report& report, const Task& task, const Outputs& outputs) {
  const Texts predictions = predictions_of(task, outputs);
  const Scores after = scores_of(task, outputs, predictions);
  std::optional<Scores> before;
  if (const auto kept = report.kept.find(before_key(task)); kept != report.kept.end()) {
    before = nlohmann::json::parse(kept->second).get<Scores>();
  }
  const std::vector<std::size_t> lines = sample_lines(task);
  for (std::size_t i = 0; i < lines.size(); ++i) {
    const Entry& entry = task.test_lines[lines[i]];
    report.say(entry.source +
               (before ? "\n  before:    " + before->samples.at(i) + "\n  after:     " : "\n  model:     ") +
               after.samples[i] + "\n  reference: " + entry.targets[0]);
  }
  Metrics metrics{{"train_pairs", task.train.size()},
                  {"test_pairs", task.test.size()},
                  {"test_loss", after.loss},
                  {"bleu", after.bleu},
                  {"chrf", after.chrf},
                  {"tokens_per_s", report.tokens_per_second()}};
  if (before) {
    metrics.merge(
        Metrics{{"test_loss_before", before->loss}, {"bleu_before", before->bleu}, {"chrf_before", before->chrf}});
  }
  const std::string scores = before ? "Before: " + before->line() + "\nAfter:  " + after.line() : after.line();
  report.finish(task.test_lines, predictions, metrics, lines.empty() ? "Without --test there is no score." : scores);
}

}  // namespace seq2seq::t5
