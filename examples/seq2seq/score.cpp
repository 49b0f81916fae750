#include "score.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

namespace seq2seq {
namespace {

template <class Cut>
double error_rate(const std::vector<Entry>& entries, const std::vector<std::string>& predictions, Cut cut) {
  std::size_t edits = 0, length = 0;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    std::pair<std::size_t, std::size_t> closest{std::numeric_limits<std::size_t>::max(), 0};
    for (const auto& target : entries[i].targets) {
      const Pieces answer = cut(target);
      closest = std::min(closest, {edit_distance(cut(predictions.at(i)), answer), answer.size()});
    }
    edits += closest.first;
    length += closest.second;
  }
  if (length == 0) return std::numeric_limits<double>::quiet_NaN();
  return static_cast<double>(edits) / static_cast<double>(length);
}

}  // namespace

std::size_t edit_distance(const Pieces& from, const Pieces& to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), std::size_t{0});
  for (const auto& piece : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 0; j < to.size(); ++j) {
      const std::size_t substituted = diagonal + (piece == to[j] ? 0 : 1);
      diagonal = std::exchange(row[j + 1], std::min({row[j + 1] + 1, row[j] + 1, substituted}));
    }
  }
  return row.back();
}

Score score(const std::vector<Entry>& entries, const std::vector<std::string>& predictions, Unit unit) {
  const auto into_symbols = [&](std::string_view text) { return symbols(text, unit); };
  const auto into_words = [&](std::string_view text) { return unit == Unit::phoneme ? Pieces{text} : split(text); };
  return {error_rate(entries, predictions, into_symbols), error_rate(entries, predictions, into_words)};
}

}  // namespace seq2seq
