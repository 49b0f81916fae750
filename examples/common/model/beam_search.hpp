/// @file
/// The search for one source's likeliest target, on the host. It follows the defaults of Transformers: a finished
/// sequence scores its mean log-probability, end mark included, and the search goes on while its best beam scores
/// more than the worst of the `beams` best finished ones. With one beam it is greedy.
#pragma once

#include <span>
#include <vector>

#include "data/tokens.hpp"
#include "model/operations.hpp"

namespace seq2seq {

struct SearchOptions {
  int beams = 1;
  int max_new_tokens = 1;  ///< With the end mark.

  /// How many choices each beam needs, so that `beams` of them are not the end mark.
  [[nodiscard]] int choices() const { return beams == 1 ? 1 : 2 * beams; }
};

class BeamSearch {
 public:
  struct Beam {
    Tokens tokens;
    std::vector<int> cache_rows;  ///< Where the keys and values of its earlier positions are.
    float score = 0;
  };

  BeamSearch(const SearchOptions& options, int end_token) : options_(options), end_token_(end_token) {}

  /// None once the search is over.
  [[nodiscard]] const std::vector<Beam>& running() const { return running_; }

  /// `choices` has equally many for each running beam. Their newest keys and values are in the cache's rows from
  /// `first_row` on.
  void advance(std::span<const Choice> choices, int first_row);

  /// Without the end mark.
  [[nodiscard]] const Tokens& best() const { return finished_.at(0).tokens; }

 private:
  SearchOptions options_;
  int end_token_;
  std::vector<Beam> running_{1}, finished_;  // The best first.
};

}  // namespace seq2seq
