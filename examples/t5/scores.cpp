#include "scores.hpp"

#include <array>
#include <cmath>
#include <cstddef>
#include <regex>
#include <unordered_map>
#include <utility>

#include "data/text.hpp"

namespace seq2seq::t5 {
namespace {

/// How many n-grams of one order there are.
struct Counts {
  double predicted = 0, expected = 0, matched = 0;

  Counts& operator+=(const Counts& other) {
    return *this = {predicted + other.predicted, expected + other.expected, matched + other.matched};
  }
};

/// The units of each side are views of one text, in which equal n-grams are spelt alike.
Counts count_ngrams(const Pieces& prediction, const Pieces& reference, std::size_t order) {
  const auto ngram = [order](const Pieces& units, std::size_t first) {
    return std::string_view(units[first].begin(), units[first + order - 1].end());
  };
  Counts counts;
  std::unordered_map<std::string_view, int> unmatched;
  for (std::size_t i = 0; i + order <= reference.size(); ++i, ++counts.expected) ++unmatched[ngram(reference, i)];
  for (std::size_t i = 0; i + order <= prediction.size(); ++i, ++counts.predicted) {
    counts.matched += unmatched[ngram(prediction, i)]-- > 0 ? 1 : 0;
  }
  return counts;
}

/// The words and marks of WMT's script mteval-v13a, with single spaces between them.
std::string spaced_words(std::string text) {
  static const std::regex mark(R"([!-&(-+/:-@\[-`{-~])"), stop_after_word(R"(([^0-9])([.,]))"),
      stop_before_word(R"(([.,])([^0-9]))"), dash_after_digit("([0-9])-");
  for (const auto& [escape, letter] :
       {std::pair{"<skipped>", ""}, {"&quot;", "\""}, {"&amp;", "&"}, {"&lt;", "<"}, {"&gt;", ">"}}) {
    text = replaced(text, escape, letter);
  }
  text = std::regex_replace(" " + text + " ", mark, " $& ");
  text = std::regex_replace(text, stop_after_word, "$1 $2 ");
  text = std::regex_replace(text, stop_before_word, " $1 $2");
  return join(split(std::regex_replace(text, dash_after_digit, "$1 - ")), " ");
}

}  // namespace

double bleu(const Texts& predictions, const Texts& references) {
  std::array<Counts, 4> orders{};
  for (std::size_t i = 0; i < predictions.size(); ++i) {
    const std::string prediction = spaced_words(predictions[i]), reference = spaced_words(references.at(i));
    for (std::size_t n = 0; n < orders.size(); ++n)
      orders[n] += count_ngrams(split(prediction), split(reference), n + 1);
  }
  if (orders.front().matched == 0 || orders.back().predicted == 0) return 0;
  double log_precision = 0, in_place_of_none = 1;
  for (const Counts& order : orders) {
    log_precision += std::log((order.matched > 0 ? order.matched : in_place_of_none /= 2) / order.predicted);
  }
  const double log_brevity = std::min(0.0, 1 - orders[0].expected / orders[0].predicted);
  return 100 * std::exp(log_brevity + log_precision / orders.size());
}

double chrf(const Texts& predictions, const Texts& references) {
  std::array<Counts, 6> orders{};
  for (std::size_t i = 0; i < predictions.size(); ++i) {
    const std::string prediction = join(split(predictions[i]), ""), reference = join(split(references.at(i)), "");
    for (std::size_t n = 0; n < orders.size(); ++n) {
      const Counts counts = count_ngrams(characters(prediction), characters(reference), n + 1);
      if (counts.expected > 0) orders[n] += counts;
    }
  }
  double precision = 0, recall = 0, used = 0;
  for (const Counts& order : orders) {
    if (order.predicted == 0) continue;
    precision += order.matched / order.predicted;
    recall += order.matched / order.expected;
    ++used;
  }
  return recall == 0 ? 0 : 100 * 5 * precision * recall / (4 * precision + recall) / used;
}

}  // namespace seq2seq::t5
