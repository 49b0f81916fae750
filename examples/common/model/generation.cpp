/// @file
/// How a Model generates. The KV cache is only appended to, and each beam lists its own rows of it: so beams that
/// change places move no keys, and a search that is over takes no further part.

#include <algorithm>
#include <cmath>

#include "model/model.hpp"

namespace seq2seq {

std::vector<Tokens> Model::generate(const Sequences& sources, std::span<const std::size_t> indices) {
  std::vector<Tokens> results;
  for (auto next = indices.begin(); next != indices.end();) {
    std::vector<Range> ranges;
    clear_rows();
    do {
      ranges.push_back({static_cast<int>(source_.host.size()), static_cast<int>(sources[*next].size())});
      append_source(*next, sources[*next], {});
      ++next;
    } while (next != indices.end() && std::ssize(ranges) < options_.max_generated &&
             std::ssize(source_.host) + std::ssize(sources[*next]) <= parts_.max_rows);
    std::vector searches(ranges.size(), BeamSearch(options_.search, tokens_.end));
    search(searches, ranges);
    for (const BeamSearch& one : searches) results.push_back(one.best());
  }
  return results;
}

void Model::search(std::span<BeamSearch> searches, std::span<const Range> sources) {
  Flow flow = encode(0, 0);
  network_.decoder.begin_generating(flow);
  const std::size_t kept = arena_.used();
  const int each = std::min(options_.search.choices(), network_.head.outputs() - tokens_.first_generated);
  for (int position = 0, cache_row = 0;; ++position) {
    std::vector<int> cached;
    target_.host.clear();
    for (std::size_t s = 0; s < searches.size(); ++s) {
      for (const BeamSearch::Beam& beam : searches[s].running()) {
        cached.insert(cached.end(), beam.cache_rows.begin(), beam.cache_rows.end());
        cached.push_back(cache_row + static_cast<int>(target_.host.size()));
        const int token = position == 0 ? tokens_.start : beam.tokens.back();
        target_.host.push_back({0, token, position, 0, {0, position + 1}, sources[s]});
      }
    }
    if (cached.empty()) return;
    parts_.storage.upload(cached_, cached.data(), cached.size() * sizeof(int));
    flow.generating = {cached_, cache_row};
    arena_.rewind(kept);
    decode(flow);

    const std::vector<Choice> choices = choose_next(each);
    std::span<const Choice> rest = choices;
    for (BeamSearch& one : searches) {
      const std::size_t beams = one.running().size(), count = beams * static_cast<std::size_t>(each);
      if (beams > 0) one.advance(rest.first(count), cache_row);
      rest = rest.subspan(count);
      cache_row += static_cast<int>(beams);
    }
  }
}

std::vector<Choice> Model::choose_next(int count) {
  parts_.operations.choose(choices_, count, logits_.matrix(), tokens_.first_generated);
  std::vector<Choice> choices(target_.host.size() * static_cast<std::size_t>(count));
  parts_.storage.download(choices.data(), choices_, choices.size() * sizeof(Choice));
  for (const Choice& choice : choices) {
    if (!std::isfinite(choice.log_probability)) throw_overflow(options_.precision);
  }
  return choices;
}

}  // namespace seq2seq
