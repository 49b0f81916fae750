#include <doctest/doctest.h>

#include <algorithm>
#include <functional>

#include "error_of.hpp"
#include "program.hpp"
#include "small_task.hpp"

namespace seq2seq::test {
namespace {

TEST_CASE("1 to 4 ranks change the weights alike, and predict each test word once, in file order") {
  Folder folder;
  folder.write("words", number_dictionary(1500));
  const Dataset data(parse_corpus("words", folder.read("words")));
  const std::string flags = "--data words --epochs 1 --global-batch 26 --micro-batch 8 --dropout 0.1 --max-steps ";
  folder.must_run(on(1, flags + "0 --out start"));
  std::vector<float> on_one;
  for (const int ranks : {1, 2, 3, 4}) {
    CAPTURE(ranks);
    folder.must_run("rm -rf out; " + on(ranks, flags + "20"));
    CHECK(folder.json("out/metrics.json").at("resumed_from") == 0);
    std::vector<float> change = folder.weights("out");
    std::ranges::transform(change, folder.weights("start"), change.begin(), std::minus{});
    if (ranks == 1) on_one = change;
    CHECK(relative_error(change, on_one) < 1e-3);

    const std::string table = folder.read("out/predictions.tsv");
    const auto source_of = [](std::string_view row) { return row.substr(0, row.find('\t')); };
    CHECK(std::ranges::equal(split(table, "\n"), data.test, {}, source_of, &Entry::source));
    CHECK(folder.json("out/metrics.json").at("world_size") == ranks);
  }

  const std::string predictions = folder.read("out/predictions.tsv"), model = folder.read("out/model.safetensors");
  for (const int ranks : {1, 8}) {
    folder.must_run(on(ranks, "--data words --init out/model.safetensors --eval-only"));
    CHECK(folder.read("out/predictions.tsv") == predictions);
    CHECK(folder.read("out/model.safetensors") == model);
    CHECK(split(folder.read("out/log.jsonl"), "\n").size() == 20);
  }
}

TEST_CASE("every precision learns, and fp16 gets there through real overflows") {
  Folder folder;
  int shift = 0;
  for (const std::string precision : {"fp32", "bf16", "fp16"}) {
    CAPTURE(precision);
    // Starting from the answers to another task, the model is sure and wrong, which makes for large gradients.
    const std::string init = shift > 0 ? " --init out/model.safetensors" : "";
    folder.write("words", number_dictionary(1000, shift++));
    folder.must_run("rm -rf out/checkpoints; " +
                    on(2, "--data words --epochs 4 --global-batch 32 --precision " + precision + init));
    const auto metrics = folder.json("out/metrics.json");
    CHECK(metrics.at("wer") < 0.1);
    CHECK((metrics.at("skipped_steps") > 0) == (precision == "fp16"));
    CHECK(metrics.at("steps") == 4 * ((metrics.at("train_pairs").get<int>() + 31) / 32));

    const std::string log = folder.read("out/log.jsonl");
    int steps = 0;
    for (const auto line : split(log, "\n")) CHECK(nlohmann::json::parse(line).at("step") == ++steps);
    CHECK(metrics.at("steps") == steps);
    CHECK(has(folder.read("out/loss.svg"), "<polyline"));
    CHECK(has(folder.output, "After epoch 4:"));
    CHECK(folder.output.find_first_of("\r\x1B") == std::string::npos);
  }
}

TEST_CASE("--max-steps leaves the schedule as it was") {
  Folder folder;
  folder.write("words", number_dictionary(100));
  const auto rate_at_step_3 = [&](const std::string& flags) {
    folder.must_run("rm -rf out; " + on(1, "--data words --epochs 1 --global-batch 8 " + flags));
    return nlohmann::json::parse(split(folder.read("out/log.jsonl"), "\n").at(2)).at("lr");
  };
  CHECK(rate_at_step_3("--max-steps 3") == rate_at_step_3(""));
}

TEST_CASE("with no data it trains on a generated task, and says so") {
  Folder folder;
  folder.must_run("ACCEL_BACKEND=shm seq2seq --max-steps 1 --global-batch 4");
  CHECK(has(folder.output, "No --data was given"));
  CHECK(has(folder.output, "CER is the character error rate"));
}

TEST_CASE("long pairs fit, and users' text stays text") {
  Folder folder;  // The first two sources fall in the test set.
  folder.write("pairs", "to\tà \\ <b>\n\"g\tx\na\t" + std::string(max_symbols, 'x') + "\n");
  folder.must_run(on(3, "--data pairs --epochs 2 --out 'my results'"));
  CHECK(has(folder.read("my results/predictions.tsv"), "\n\"\"\"g\"\t"));
  CHECK(folder.json("my results/metrics.json").at("test_words") == 2);
}

TEST_CASE("--test scores all of its file, and a lexicon's WER is the share of wrong words") {
  Folder folder;
  const std::string known = syllable_lexicon("bdgk");
  folder.write("train", known);
  // Each of the last two words has one phoneme that the model cannot know.
  folder.write("test", known.substr(0, known.find("ga\t")) + "ga\tg a x\ngu\tg u x\n");
  folder.must_run(on(2, "--data train --test test --epochs 20 --global-batch 20"));
  CHECK(has(folder.output, "The first pair, on line 1, is `ba` -> `b a ʔ`."));
  const auto metrics = folder.json("out/metrics.json");
  CHECK(metrics.at("train_pairs") == 20);
  CHECK(metrics.at("test_words") == 12);
  CHECK(metrics.at("wer") == 2.0 / 12);
  CHECK(metrics.at("per") == 2.0 / 36);

  folder.write("test", "ba\tb a ʔ\nbä\tb\n" + std::string(50, 'b') + "\tb\n");
  folder.must_run(on(2, "--init out/model.safetensors --eval-only --test test"));
  CHECK(has(folder.output, "  ba -> b a ʔ  (right)\n"));
  CHECK(has(folder.output, "WER 66.67%\n  PER is the phoneme error rate"));
  CHECK(folder.json("out/metrics.json").at("test_words") == 3);
  CHECK(folder.json("out/metrics.json").at("wer") == 2.0 / 3);
}

TEST_CASE("what cannot work is refused with its cause, before anything is overwritten") {
  Folder folder;
  folder.write("words", number_dictionary(50));
  folder.write("long", number_dictionary(50) + std::string(41, '1') + " W\n");
  folder.must_run("cat words | " + on(1, "--data /dev/stdin --max-steps 1"));
  const std::string log = folder.read("out/log.jsonl");
  const auto refusal = [&](const std::string& command) {
    CHECK(folder.run(command) > 0);
    CHECK(folder.read("out/log.jsonl") == log);
    return folder.output;
  };
  CHECK(has(refusal("cat words | " + on(2, "--data /dev/stdin")), "is a pipe"));
  CHECK(has(refusal(on(2, "--data missing")), "cannot read missing: No such file"));
  CHECK(has(refusal(on(2, "--data words --out words/out")), "cannot make the folder words/out"));
  CHECK(has(refusal(on(2, "--data words --init words")), "not a safetensors file"));
  CHECK(has(refusal(on(2, "--data long --init out/model.safetensors")), "line 51: the entry needs 41 positions"));
  CHECK(has(refusal(on(2, "--eval-only")), "--init"));
  CHECK(has(refusal(on(2, "--max-steps -1")), "--max-steps: `-1` is not a whole number"));
  CHECK(has(refusal(on(2, "--dropout nan")), "--dropout: `nan` is not a number from 0 to 0.9"));
  CHECK(has(refusal(on(2, "--data ''")), "--data: the path is empty"));
  CHECK(has(refusal(on(2, "--test words")), "--test needs --data"));
  CHECK(has(refusal(on(2, "--encoding latin1")), "there is no file to read with --encoding latin1"));
  CHECK(has(refusal(on(2, "--data words --source-columns 1,0")), "--source-columns: `0` is not a whole number"));
  CHECK(has(refusal(on(2, "--data words --source-columns 1,2 --target-column 2")), "both name column 2"));
  CHECK(has(refusal(on(2, "--precision fp8")), "fp8"));
}

TEST_CASE("typed words are transcribed as test words are, with beams too") {
  Folder folder;
  folder.write("words", number_dictionary(300));
  folder.must_run(on(1, "--data words --epochs 4 --global-batch 16 --beams 3"));
  CHECK(folder.json("out/metrics.json").at("wer") < 0.5);
  const std::string command = " | seq2seq --init out/model.safetensors --transcribe --beams 3 >typed";
  folder.must_run("cut -f 1 out/predictions.tsv" + command);
  CHECK(folder.read("typed") == folder.read("out/predictions.tsv"));

  CHECK(folder.run(R"(printf '\n1x\r\033\n%050d\n 12 \r\n' 0)" + command) == 1);
  CHECK(has(folder.output, "cannot transcribe `1x`: the model has no symbol `x`"));
  CHECK(has(folder.output, "cannot transcribe a line: it has a control character"));
  CHECK(has(folder.output, "the model reads at most 40 symbols"));
  CHECK(folder.read("typed").starts_with("12\t"));
  CHECK(folder.run("seq2seq --transcribe") == 2);
}

}  // namespace
}  // namespace seq2seq::test
