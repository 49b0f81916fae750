#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "error_of.hpp"
#include "lone_model.hpp"

namespace seq2seq::test {
namespace {

using accel::DataType;

TEST_CASE("generation with the KV cache gives back what the model has learnt") {
  for (const Family family : families) {
    const Tensors learnt = learnt_weights(family);
    for (const auto& [precision, beams] : {std::pair{DataType::f32, 1},
                                           {DataType::f32, 3},
                                           {DataType::f32, 8},
                                           {DataType::f16, 1},
                                           {DataType::bf16, 2}}) {
      LoneModel reader(family, small_options(precision, /*dropout=*/0.9F, beams));
      set_weights(reader.model, reader.storage, learnt);
      for (const Indices& indices : {Indices{0, 1, 2, 3, 4, 2, 2, 2, 2, 2, 2, 1}, {2}, {4, 0}, {}}) {
        const auto generated = reader.model.generate(reader.pairs.sources, indices);
        REQUIRE(generated.size() == indices.size());
        for (std::size_t i = 0; i < indices.size(); ++i) {
          CHECK(std::ranges::equal(generated[i], reader.pairs.targets[indices[i]]));
        }
      }
    }
  }
}

/// The same search with no cache. To score a prefix and a next token, it takes the loss of a model for which that
/// token is the end mark.
Tokens search_without_cache(const Tensors& weights, std::span<const int> source, const SearchOptions& options) {
  std::deque<LoneModel> by_token;
  for (int token = 0; token < 11; ++token) {
    Architecture architecture = small_architecture(Family::flan);
    architecture.tokens.end = token;
    LoneModel& lone = by_token.emplace_back(architecture);
    set_weights(lone.model, lone.storage, weights);
  }
  BeamSearch search(options, small_architecture(Family::flan).tokens.end);
  while (!search.running().empty()) {
    std::vector<Choice> choices;
    for (const BeamSearch::Beam& beam : search.running()) {
      Pairs pair;
      pair.sources.push_back(source);
      pair.targets.push_back(beam.tokens);
      for (int token = 0; token < 11; ++token) {
        const double loss = by_token.begin()[token].model.losses(pair, Indices{0}).at(0);
        choices.push_back({token, static_cast<float>(-loss) - beam.score});
      }
    }
    search.advance(choices, 0);
  }
  return search.best();
}

TEST_CASE("beams that change places keep their own keys and values") {
  const Tensors unsure = learnt_weights(Family::flan, 4);
  LoneModel greedy(Family::flan), wide(Family::flan, small_options(DataType::f32, 0, 4));
  for (LoneModel* lone : {&greedy, &wide}) set_weights(lone->model, lone->storage, unsure);
  const Indices all{0, 1, 2, 3, 4};
  const auto generated = wide.model.generate(wide.pairs.sources, all);
  CHECK(generated != greedy.model.generate(wide.pairs.sources, all));
  for (const std::size_t i : all) CHECK(generated[i] == search_without_cache(unsure, wide.pairs.sources[i], {4, 7}));
}

TEST_CASE("a search prefers the better mean, and ends when no beam can catch up") {
  constexpr int end = 9;
  BeamSearch search({.beams = 2, .max_new_tokens = 10}, end);
  search.advance(std::vector<Choice>{{end, -1}, {3, -1.1F}, {4, -3}, {5, -4}}, 0);
  REQUIRE(search.running().size() == 2);
  search.advance(std::vector<Choice>{{end, -0.1F}, {6, -2}, {end, -0.5F}, {7, -0.6F}}, 1);
  CHECK(search.running().empty());
  CHECK(search.best() == Tokens{3});
}

TEST_CASE("a forward pass that overflows in fp16 is an error that names bf16") {
  Tensors weights = learnt_weights(Family::t5, 0);
  for (float& weight : weights.at(0)) weight *= 1e5F;
  LoneModel narrow(Family::t5, small_options(DataType::f16)), wide(Family::t5, small_options(DataType::bf16));
  for (LoneModel* lone : {&narrow, &wide}) set_weights(lone->model, lone->storage, weights);
  CHECK(has(error_of([&] { narrow.model.generate(narrow.pairs.sources, Indices{0}); }), "--precision bf16"));
  CHECK(has(error_of([&] { narrow.model.losses(narrow.pairs, Indices{0}); }), "overflows in fp16"));
  CHECK(std::isfinite(wide.model.losses(wide.pairs, Indices{0}).at(0)));
}

}  // namespace
}  // namespace seq2seq::test
