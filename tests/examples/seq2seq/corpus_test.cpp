#include "data/corpus.hpp"

#include <doctest/doctest.h>

#include <string>
#include <vector>

#include "error_of.hpp"

namespace seq2seq::test {
namespace {

/// A corpus as one string, for comparing and for reading a failure.
std::string summary(const std::string& bytes, const Reading& reading = {}) {
  const Corpus corpus = parse_corpus("file", bytes, reading);
  std::string text = corpus.unit() == Unit::phoneme ? "phonemes" : "characters";
  for (const Entry& entry : corpus.entries) {
    text += "|" + entry.source;
    for (const auto& target : entry.targets) text += "=" + target;
  }
  return text;
}

std::string fault(const std::string& bytes, const Reading& reading = {}) {
  return error_of([&] { parse_corpus("file", bytes, reading); });
}

std::string notes(const std::string& bytes, const Reading& reading = {}) {
  std::string text;
  for (const std::string& note : parse_corpus("file", bytes, reading).notes) text += note + "\n";
  return text;
}

Reading as(Format format) { return {.format = format}; }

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
  CHECK(has(fault(words + "see\n"), "file, line 4: `see` has no target"));
  CHECK(has(fault(words + "see S EE\n"), "line 4: `EE` is not a phoneme"));
  CHECK(has(fault(pairs + "three trois\n"), "line 4: `three trois` has 1 column"));
  CHECK(has(fault(pairs + "3\tthree\ttrois\n"), "line 4: `3\tthree\ttrois` has 3 column"));
  CHECK(has(fault(pairs + "x\t" + std::string(257, 'y')), "line 4: the target has 257 symbols, and the limit is 256"));
  CHECK(has(fault(pairs + std::string(1000000, 'y')), "line 4: it has 1000000 bytes"));
  CHECK(fault(pairs + "x\t" + std::string(256, 'y')).empty());
  CHECK(has(fault("ka k a\nki k i\ngood day,bonne journée\n"), "line 3: `day,bonne` is not a phoneme"));
  CHECK(has(fault(words + "bee,B IY\n"), "line 4: `bee,B` looks like two columns"));
  CHECK(has(fault("id\tsource\ttarget\n1\tone\n"), "line 2: `1\tone` has 2 column(s), and column 3 is wanted"));
  CHECK(has(fault("ka\tk a\nki\tk i\n\tk u n a\n"), "line 3: `k u n a` has 1 column"));
  CHECK(has(fault("ka\tk a\nki\tk i\nnew york\t\n"), "line 3: `new york` has 1 column"));
  CHECK(has(fault("# nothing\n"), "file holds no pairs"));
}

TEST_CASE("a lexicon in any alphabet has phonemes for targets") {
  CHECK(summary("casa\tk a z a\ncielo\tt͡ʃ ɛː l o\ne\te\n") == "phonemes|casa=k a z a|cielo=t͡ʃ ɛː l o|e=e");
  CHECK(summary("a hoàn\tʔ aː ˧˧ h w aː n ˨˩\n") == "phonemes|a hoàn=ʔ aː ˧˧ h w aː n ˨˩");
  CHECK(summary("дом\tд о м\n東京\tト ー キ ョ ー\n") == "phonemes|дом=д о м|東京=ト ー キ ョ ー");
  CHECK(summary("shin\tS I n\nsin\ts I n\n") == "phonemes|shin=S I n|sin=s I n");
  CHECK(summary("casa k a z a # house\n#tag t a g\n") == "phonemes|casa=k a z a|#tag=t a g");
  CHECK(summary("la via\tl a # v i a\nvia\tv i a # a street\n") == "phonemes|la via=l a # v i a|via=v i a");
  CHECK(summary("IPA\tWord\nk a z a\tcasa\n") == "phonemes|casa=k a z a");
  CHECK(summary("new york\tN UW1 Y AO1 R K\nbe\tB IY1\nsee\tS IY1\n") ==
        "phonemes|new york=N UW Y AO R K|be=B IY|see=S IY");
}

TEST_CASE("short words, labels, numbers and words of one sign are not phonemes") {
  for (const std::string bytes : {"Go.\tVa !\nHi.\tSalut !\nI won\tJ'ai gagné\n", "good\ty\nbad\tn\n", "3 1 2\t1 2 3\n",
                                  "我爱北京\t我 爱 北京\n"}) {
    CAPTURE(bytes);
    CHECK(summary(bytes).starts_with("characters|"));
  }
}

TEST_CASE("a doubtful file is refused, naming --format, and then read as that says") {
  struct Case {
    std::string bytes;
    Format format;
    std::string read;
  };
  for (const Case& each : std::vector<Case>{
           {"good day ||| bonne journee\n", Format::pairs, "characters|good day=bonne journee"},
           {"a ||| b c\n", Format::pairs, "characters|a=b c"},
           {"Go,Va\n\"Yes, sir\",Oui\n", Format::pairs, "characters|Go=Va|Yes, sir=Oui"},
           {"Go;Va\nYes, sir;Oui\n", Format::pairs, "characters|Go=Va|Yes, sir=Oui"},
           {"walked walk\n", Format::pairs, "characters|walked=walk"},
           {"a b c\tc b a\n", Format::pairs, "characters|a b c=c b a"},
           {"a b c\tc b a\n", Format::dictionary, "phonemes|a b c=c b a"},
           {"bee,B IY1\n", Format::dictionary, "phonemes|bee=B IY"},
           {"中 zh iang1\n", Format::dictionary, "phonemes|中=zh iang1"},
           {"casa 0.5 k a z a\n", Format::dictionary, "phonemes|casa=0.5 k a z a"},
           {"k a z a\n", Format::dictionary, "phonemes|k=a z a"},
           {"a AH0\nb B IY1\nthe DH AX\n", Format::dictionary, "phonemes|a=AH|b=B IY|the=DH AX"},
       }) {
    CAPTURE(each.bytes);
    CHECK(has(fault(each.bytes), "--format"));
    CHECK(summary(each.bytes, as(each.format)) == each.read);
  }
  CHECK(summary("Casa\tk a z a\n", as(Format::pairs)) == "characters|Casa=k a z a");
  CHECK(summary("sep=;\nsource;target\n1,5;2,5\n") == "characters|1,5=2,5");
  CHECK(has(fault("source,target\n,good day\n,good night\n"), "--format"));
  CHECK(has(fault("1,5;2\n", as(Format::pairs)), "either `,` or `;`"));
}

TEST_CASE("the format and the first pair are told as they were read") {
  CHECK(has(notes("# Italian\nCasa(2)\tk a z a\n"),
            "--format dictionary, so a target is phonemes. The first pair, on line 2, is `casa` -> `k a z a`."));
  CHECK(has(notes("a ||| b\n", as(Format::pairs)), "--format pairs and `|||` between columns"));
}

TEST_CASE("further columns are refused with the flags that choose among them") {
  const std::string bytes = "go\twent\tV;PST\nsee\tsees\tV;3\n";
  CHECK(has(fault(bytes),
            "line 1: `go\twent\tV;PST` has 3 column(s) with text. Say which to read, as in --source-columns"));
  CHECK(has(fault("casa\tk a z a\tnoun\n", as(Format::dictionary)), "--target-column"));
  CHECK(summary(bytes, {.columns = {{1, 3}, 2}}) == "characters|go V;PST=went|see V;3=sees");
  CHECK(summary(bytes, {.columns = {{3, 1}}}) == "characters|V;PST go=went|V;3 see=sees");
  CHECK(summary(bytes, {.columns = {{}, 1}}) == "characters|went=go|sees=see");
  CHECK(summary("id\tword\tlabel\n7\tcasa\tk a z a\n", {.columns = {{2}, 3}}) == "phonemes|casa=k a z a");
  CHECK(summary("source\ttarget\na\tb\n", {.columns = {{2}, 1}}) == "characters|b=a");
  CHECK(has(fault(bytes, {.columns = {{1}, 4}}), "line 1: `go\twent\tV;PST` has 3 column(s), and column 4 is wanted"));
  CHECK(has(fault(bytes + "\tx\ty\n", {.columns = {{1}, 2}}), "line 3: `x\ty` has an empty source or target"));
}

TEST_CASE("a line with a stray byte is skipped and named, and a word may start with a sign") {
  const std::string bytes =
      ";;; # notice\r\n\"QUOTE  K W OW1 T\r\n#HASH  HH AE1 SH\r\n#to do\r\n;SEMI  S EH1 M IY0\r\n"
      "D\xC9J\xC0  D EY2 JH AA1\r\nA  AH0\r\n";
  const std::string start = "phonemes|\"quote=K W OW T|#hash=HH AE SH|;semi=S EH M IY";
  CHECK(summary(bytes) == start + "|a=AH");
  CHECK(has(notes(bytes), "Skipped 1 line(s) with a control character, or a byte that is not UTF-8: line 6."));
  CHECK(parse_corpus("file", bytes).skipped_lines == 2);
  CHECK(summary(bytes, {.encoding = "latin1"}) == start + "|déjà=D EY JH AA|a=AH");
}

TEST_CASE("a file in another encoding is refused, naming --encoding, and then read as that says") {
  const std::string western = "tea\tth\xE9\nyes\toui\nno\tnon\nhi\tsalut\n5\t5 \x80\n",
                    no_mark = as_utf16(u"a\té\n").substr(2);
  CHECK(has(fault(western), "line 1: it holds a control character, or a byte that is not UTF-8 (2 line(s) in all)"));
  CHECK(summary(western, {.encoding = "windows-1252"}) == "characters|tea=thé|yes=oui|no=non|hi=salut|5=5 €");
  CHECK(has(fault(no_mark), "--encoding"));
  CHECK(summary(no_mark, {.encoding = "utf-16le"}) == "characters|a=é");
  CHECK(summary(std::string("\xFE\xFF\0a\0\t\0\xE9", 8)) == "characters|a=é");
  CHECK(summary("a\t\x94L\nb\t\x94L\nc\tx\xFFy\n", {.encoding = "shift_jis"}) == "characters|a=猫|b=猫");
  CHECK(summary("a\t\uFFFD\n") == "characters|a=\uFFFD");
  CHECK(has(fault("a\tb\n", {.encoding = "runes"}), "--encoding: `runes` is not known"));
}

TEST_CASE("a spreadsheet's quoted cell may hold a tab, a line break or what looks like a comment") {
  CHECK(summary("\"a\tb\"\tc\n") == "characters|a b=c");
  const std::string bytes = "a\t\"one\r\n\r\n# two \"\"2\"\"\"\r\n# it's 5\" long\r\nb\tc\r\n\"d\te\nf\"\tg\r\n";
  CHECK(summary(bytes) == "characters|a=one # two \"2\"|b=c|d e f=g");
  CHECK(has(fault(bytes + "alone\n"), "line 8: `alone`"));
  CHECK(has(notes(bytes), "That on line 1 holds a separator or a line break"));
}

TEST_CASE("quotation marks that no spreadsheet wrote stay in the text, and swallow no line") {
  CHECK(summary("\"Hi,\" he said\t\"Salut\"\n5\" disk\tx\n") == "characters|\"Hi,\" he said=\"Salut\"|5\" disk=x");
  CHECK(summary("\"open\tx\nb\ty\n") == "characters|\"open=x|b=y");
  CHECK(summary("\"Stop\tArrête\"\nb\ty\n") == "characters|\"Stop=Arrête\"|b=y");
  CHECK(summary("a\t\"x\t\nb\ty\"\n") == "characters|a=\"x|b=y\"");
  const std::string speech = "a\t\"Stop\nb\tright\nc\tthere\"\n";
  CHECK(summary(speech) == "characters|a=\"Stop|b=right|c=there\"");
  CHECK(has(notes(speech), "Quotation marks are read as text, as on line 1."));
  CHECK(summary("a\t\"x\tCC\nb\ty\"\tCC\n", {.columns = {{1}, 2}}) == "characters|a=\"x|b=y\"");
}

TEST_CASE("a run that stored no reading keeps the rules that it was trained by") {
  const Reading original{.original_rules = true};
  CHECK(summary("Casa\tk a z a\n", original) == "characters|Casa=k a z a");
  CHECK(summary("good day ||| bonne journee\n", original) == "phonemes|good=day ||| bonne journee");
  CHECK(summary("#HASH HH AE1 SH\nA AH0\n", original) == "phonemes|a=AH");
  CHECK(summary("\"a\"\t5\" disk\n", original) == "characters|a=5\" disk");
  CHECK(summary("a b\tEY B IY\n", original) == "phonemes|a=B EY B IY");
  CHECK(summary("ipa\tword\nka\tca\n", original) == "characters|ka=ca");
}

TEST_CASE("a stored reading gives way to flags, and its encoding goes only with its own file") {
  const Reading first = reading_for("one", {.format = Format::pairs, .columns = {{1, 3}, 2}, .encoding = "latin1"}, {});
  const Reading stored = reading_from_json(reading_to_json(first));
  CHECK(as_flags(reading_for("one", {}, stored)) ==
        " --format pairs --source-columns 1,3 --target-column 2 --encoding latin1");
  CHECK(as_flags(reading_for("two", {.columns = {{}, 1}}, stored)) == " --format pairs --target-column 1");
}

}  // namespace
}  // namespace seq2seq::test
