#include <doctest/doctest.h>

#include <cmath>
#include <string>
#include <vector>

#include "data/dataset.hpp"
#include "data/score.hpp"
#include "error_of.hpp"

namespace seq2seq::test {
namespace {

/// A corpus as one string, for comparing and for reading a failure.
std::string summary(const std::string& bytes) {
  const Corpus corpus = parse_corpus("file", bytes);
  std::string text = corpus.unit == Unit::phoneme ? "phonemes" : "characters";
  for (const Entry& entry : corpus.entries) {
    text += "|" + entry.source;
    for (const auto& target : entry.targets) text += "=" + target;
  }
  return text;
}

std::string as_utf16(std::u16string_view text) {
  return "\xFF\xFE" + std::string(reinterpret_cast<const char*>(text.data()), 2 * text.size());
}

TEST_CASE("a dictionary as people save it reads like the clean one") {
  for (const std::string& bytes : std::vector<std::string>{
           "read R EH D\nread(2) R IY D\ncafé K AE F EY\n",
           "read R EH D\r\nread(2) R IY D\r\ncafé K AE F EY",
           "read R EH D\rread(2) R IY D\rcafé K AE F EY\r\x1A",
           "\uFEFFread R EH D\n\n \t\nread(2) R IY D\ncafé K AE F EY\n\n",
           ";;; Latin-1 in a comment: \xE9\n# more\nread R EH D # past\n#x\nread(2) R IY D\ncafé K AE F EY\n",
           "Word Pronunciation\nread R EH D\nread(2) R IY D\ncafé K AE F EY\n",
           "READ  R EH1 D\nREAD(1)  R IY1 D\nCAFÉ  K AE0 F EY2\n",
           "read r eh d\ncafé k ae f ey\nread r iy d\n",
           "  read   R EH  D \nread(2)\u00A0R IY D\ncafe\u0301 K AE F EY\n",
           "word\tphonemes\nread\tR EH D\n\"read(2)\"\t\"R IY D\"\ncafé\tK\tAE\tF\tEY\t\n",
           as_utf16(u"read R EH D\r\nread(2) R IY D\r\ncafé K AE F EY\r\n"),
       }) {
    CAPTURE(bytes);
    CHECK(summary(bytes) == "phonemes|read=R EH D=R IY D|café=K AE F EY");
  }
}

TEST_CASE("pairs as people save them read like the clean ones, and keep their case and digits") {
  for (const std::string& bytes : std::vector<std::string>{
           "Née 1(2)\tsay \"hi\"\n#tag\t😀\n",
           "\uFEFFSource\tTarget\r\nNée 1(2)\tsay \"hi\"\r\n\t\r\nSource\tTarget\r\n#tag\t😀\r\n",
           "# source\ttarget\n Ne\u0301e  1(2) \t\t\"say \"\"hi\"\"\"\t\n#tag\t😀",
           "Target\tSource\nsay \"hi\"\tNée 1(2)\n😀\t#tag\n",
           "\tsource\tnote\ttarget\n0\tNée 1(2)\t\tsay \"hi\"\n1\t#tag\tnew\t😀\n",
           as_utf16(u"Née 1(2)\tsay \"hi\"\n#tag\t😀\n"),
       }) {
    CAPTURE(bytes);
    CHECK(summary(bytes) == "characters|Née 1(2)=say \"hi\"|#tag=😀");
  }
}

TEST_CASE("a faulty line is named with its cause") {
  const std::string words = "a AH\r\nb B IY\r\n\r\n", pairs = "one\tun\ntwo\tdeux\n\n";
  const auto fault = [](const std::string& bytes) { return error_of([&] { parse_corpus("file", bytes); }); };
  CHECK(has(fault(words + "see\n"), "file, line 4: `see` has no target"));
  CHECK(has(fault(words + "see S EE\n"), "line 4: `EE` is not a phoneme"));
  CHECK(has(fault(words + "caf\xE9 K\n"), "line 4: it is not UTF-8"));
  CHECK(has(fault(pairs + "three trois\n"), "line 4: `three trois` has 1 tab-separated"));
  CHECK(has(fault(pairs + "3\tthree\ttrois\n"), "line 4: `3\tthree\ttrois` has 3 tab-separated"));
  CHECK(has(fault(pairs + "x\t" + std::string(257, 'y')), "line 4: the target has 257 symbols, and the limit is 256"));
  CHECK(has(fault(pairs + std::string(1000000, 'y')), "line 4: it has 1000000 bytes"));
  CHECK(fault(pairs + "x\t" + std::string(256, 'y')).empty());
  CHECK(has(fault("good day,bonne journée\n"), "line 1: `day,bonne` is not a phoneme"));
  CHECK(has(fault("bee,B IY\n"), "line 1: `bee,B` looks like two columns"));
  CHECK(has(fault("id\tsource\ttarget\n1\tone\n"),
            "line 2: `1\tone` has 2 tab-separated field(s), and the header has 3"));
  CHECK(has(fault("# nothing\n"), "file holds no pairs"));
}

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
