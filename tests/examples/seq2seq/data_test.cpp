#include <doctest/doctest.h>

#include <cmath>
#include <string>
#include <vector>

#include "error_of.hpp"
#include "seq2seq/dataset.hpp"
#include "seq2seq/score.hpp"

namespace seq2seq::test {
namespace {

TEST_CASE("the split follows the source's hash, and keeps a word's pronunciations together") {
  // Modulo 10, the FNV-1a hash of "a" is 6 and that of "to" is 0.
  const Dataset data(parse_corpus("file", "a AH\nto T IY\na(2) EY\nto(2) T AH IY\n"));
  REQUIRE(data.test.size() == 1);
  CHECK(data.test[0].targets == std::vector<std::string>{"T IY", "T AH IY"});
  REQUIRE(data.train.size() == 2);
  CHECK(data.alphabets.target.decode(data.train.targets[1]) == "EY");
  CHECK(data.longest == 4);
}

TEST_CASE("a saved model's alphabets are kept, and a symbol that they lack is named") {
  const Alphabets known = Dataset(parse_corpus("old", "abc\txyz\n")).alphabets;
  CHECK(Dataset(parse_corpus("new", "c\tz\n"), known).train.sources[0][0] == first_symbol + 2);
  CHECK(has(error_of([&] { Dataset(parse_corpus("new", "a\tx\nbé\ty\n"), known); }),
            "new, line 2: the saved model has no symbol `é`"));
}

TEST_CASE("a test file is kept whole, whatever its symbols and lengths, and leaves all data to train on") {
  Dataset data(parse_corpus("data", "to\tx\na\ty\n"), {}, /*hold_out=*/false);
  const auto notes = data.add_test_file(parse_corpus("test", "at\tx\na\ty\né\tx\ntattoo\ty\no\tz\n"), 4);
  CHECK(data.train.size() == 2);
  REQUIRE(data.test.size() == 5);
  CHECK(data.test_sources[2][0] == unknown_token);
  CHECK(data.test_sources[3].size() == 4);
  REQUIRE(notes.size() == 3);
  CHECK(has(notes[0], "1 test word(s) are among the training pairs too, the first on line 2"));
  CHECK(has(notes[1], "2 test word(s) have a symbol that the model lacks, the first on line 3"));
  CHECK(has(notes[2], "1 test word(s) are longer than the model can read or write, the first on line 4"));
}

TEST_CASE("a prediction is scored against the closest right answer") {
  CHECK(edit_distance(characters("kitten"), characters("sitting")) == 3);
  CHECK(edit_distance({}, characters("né")) == 2);

  const Score words = score({{"read", {"R EH D", "R IY D"}}, {"cat", {"K AE T S", "K AE T"}}, {"a", {"AH"}}},
                            {"R IY D", "K AH T", ""}, Unit::phoneme);
  CHECK(words.symbol_error_rate == 2.0 / 7);
  CHECK(words.word_error_rate == 2.0 / 3);

  const Score text = score({{"", {"un café noir"}}}, {"un cafe noir"}, Unit::character);
  CHECK(text.symbol_error_rate == 1.0 / 12);
  CHECK(text.word_error_rate == 1.0 / 3);
  CHECK(std::isnan(score({}, {}, Unit::character).word_error_rate));
}

}  // namespace
}  // namespace seq2seq::test
