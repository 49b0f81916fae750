#include "model/beam_search.hpp"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <numeric>
#include <utility>

namespace seq2seq {

void BeamSearch::advance(std::span<const Choice> choices, int first_row) {
  const auto beams = static_cast<std::size_t>(options_.beams);
  const std::size_t each = choices.size() / running_.size();
  const auto length = static_cast<int>(running_[0].tokens.size()) + 1;
  const auto score = [&](std::size_t choice) {
    return running_[choice / each].score + choices[choice].log_probability;
  };
  std::vector<std::size_t> order(choices.size());
  std::iota(order.begin(), order.end(), std::size_t{0});
  std::ranges::stable_sort(order, std::greater{}, score);

  std::vector<Beam> next;
  for (std::size_t place = 0; place < order.size() && next.size() < beams; ++place) {
    const int token = choices[order[place]].token;
    const bool ends = token == end_token_ || length == options_.max_new_tokens;
    if (ends && place >= beams) continue;
    Beam beam = running_[order[place] / each];
    if (token != end_token_) beam.tokens.push_back(token);
    beam.cache_rows.push_back(first_row + static_cast<int>(order[place] / each));
    beam.score = score(order[place]) / static_cast<float>(ends ? length : 1);
    (ends ? finished_ : next).push_back(std::move(beam));
  }
  std::ranges::stable_sort(finished_, std::greater{}, &Beam::score);
  finished_.resize(std::min(finished_.size(), beams));

  running_ = std::move(next);
  if (running_.empty() || finished_.size() < beams) return;
  if (running_[0].score / static_cast<float>(length) <= finished_.back().score) running_.clear();
}

}  // namespace seq2seq
