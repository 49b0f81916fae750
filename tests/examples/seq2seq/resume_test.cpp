#include <accel/detail/base/crc32.hpp>
#include <accel/job/exit_status.hpp>

#include <doctest/doctest.h>

#include <cstring>

#include "error_of.hpp"
#include "program.hpp"
#include "report/format.hpp"

namespace seq2seq::test {
namespace {

/// Each line's step and learning rate.
std::vector<std::pair<int, double>> logged(const Folder& folder, const std::string& out) {
  std::vector<std::pair<int, double>> steps;
  const std::string log = folder.read(out + "/log.jsonl");
  for (const auto line : split(log, "\n")) {
    const auto entry = nlohmann::json::parse(line);
    steps.emplace_back(entry.at("step"), entry.at("lr"));
  }
  return steps;
}

bool same_file(const Folder& folder, const std::string& name, const std::string& one, const std::string& other) {
  return folder.read(one + "/" + name) == folder.read(other + "/" + name);
}

/// Makes a model or a checkpoint one that was saved before readings were stored.
void forget_reading(const Folder& folder, const std::string& name) {
  std::string bytes = folder.read(name);
  bytes.replace(bytes.rfind("\"reading\":"), 9, "\"ignored\"");
  std::uint64_t header = 0;
  std::memcpy(&header, bytes.data(), sizeof header);
  const auto digits_of = [&](const std::string& key) { return bytes.find(key) + key.size() + 3; };
  const auto put_checksum = [&](std::size_t at, std::string_view covered) {
    bytes.replace(at, 8, formatted("%08x", accel::detail::Crc32().add(covered).value()));
  };
  if (bytes.find("accel.header_crc32") != std::string::npos) {
    put_checksum(digits_of("accel.data_crc32"), bytes.substr(8 + header));
    const std::size_t at = digits_of("accel.header_crc32");
    put_checksum(at, bytes.substr(at + 8, header - at));
  }
  folder.write(name, bytes);
}

TEST_CASE("a checkpoint and a model keep the reading of their file, without its flags") {
  Folder folder;
  folder.write("words", syllable_lexicon("bdgk", "\tnoun") + "ba\tb \xE4\t\xE9\n");
  folder.must_run(
      on(1, "--data words --format pairs --source-columns 1,3 --encoding latin1 --global-batch 8 --max-steps 1"));
  folder.must_run(on(2, "--data words --global-batch 8 --max-steps 2"));
  CHECK(folder.json("out/metrics.json").at("resumed_from") == 1);
  CHECK(has(folder.output, "That reading is kept from out/checkpoints."));
  folder.must_run(on(1, "--data words --init out/model.safetensors --eval-only"));
  CHECK(has(folder.output, "--format pairs --source-columns 1,3 --encoding latin1"));
}

TEST_CASE("a run that stored no reading resumes, though a new run would read its file otherwise") {
  Folder folder;
  folder.write("words", syllable_lexicon("bdgk"));
  const std::string flags = "--data words --global-batch 8 --max-steps ";
  folder.must_run(on(1, flags + "1 --format pairs"));
  const std::string checkpoint = "out/checkpoints/step-000000001.safetensors";
  // What such a run stored for this file.
  CHECK(folder.read(checkpoint).find("--data of hash 8e26f2fb5eaead45") != std::string::npos);
  forget_reading(folder, checkpoint);
  forget_reading(folder, "out/model.safetensors");
  folder.must_run(on(1, "--data words --init out/model.safetensors --eval-only --out scores"));
  CHECK(folder.json("scores/metrics.json").contains("cer"));

  folder.write("out/checkpoints/step-000000009.safetensors", "damaged");
  for (const int step : {2, 3}) {
    folder.must_run(on(2, flags + std::to_string(step)));
    CHECK(folder.json("out/metrics.json").at("resumed_from") == step - 1);
    CHECK(folder.json("out/metrics.json").contains("cer"));
  }
}

TEST_CASE("output that cannot be written fails the run, but only after all is saved") {
  Folder folder;
  folder.write("words", number_dictionary(30));
  CHECK(folder.run(on(1, "--data words --max-steps 2 >/dev/full")) == 1);
  CHECK(has(folder.output, "cannot write the standard output: No space left on device"));
  CHECK(folder.json("out/metrics.json").at("steps") == 2);
  CHECK(folder.run(signalled(1, "--data words --epochs 9999 >/dev/full", "TERM", "out/log.jsonl", 4)) > 0);
  const std::size_t stopped_at = logged(folder, "out").size();
  CHECK(stopped_at >= 4);
  CHECK(folder.holds(formatted("out/checkpoints/step-%09zu.safetensors", stopped_at)));
  CHECK(folder.run(on(1, "--help >/dev/full")) > 0);
}

TEST_CASE("--reproducible gives the same bytes on 1, 2, 3, 4 and 8 ranks, sharded or not") {
  Folder folder;
  folder.write("words", number_dictionary(60));
  for (const std::string precision : {"fp32", "bf16", "fp16"}) {
    // The epoch's second step is short, and so is its last micro-batch.
    const std::string flags =
        "--data words --reproducible --epochs 2 --global-batch 32 --micro-batch 4 --dropout 0.1 "
        "--precision " +
        precision + " --out ";
    folder.must_run(on(1, flags + precision));
    CHECK(folder.json(precision + "/metrics.json").at("skipped_steps") < 3);
    for (const int ranks : precision == "fp32" ? std::vector{2, 3, 4, 8} : std::vector{3}) {
      const std::string out = precision + std::to_string(ranks);
      CAPTURE(out);
      folder.must_run(on(ranks, flags + out + (ranks == 3 || ranks == 4 ? " --sharded" : "")));
      CHECK(same_file(folder, "model.safetensors", out, precision));
      CHECK(same_file(folder, "predictions.tsv", out, precision));
    }
  }
}

TEST_CASE("a run that is cut short, stopped and killed ends as the unbroken one, on other rank counts") {
  Folder folder;
  folder.write("words", number_dictionary(100));
  std::string flags =
      "--data words --reproducible --epochs 9999 --global-batch 12 --micro-batch 4 --precision fp16 "
      "--checkpoint-every 5";
  const auto signal_after = [&](std::size_t step, const std::string& signal, int ranks) {
    return folder.run(signalled(ranks, flags, signal, "out/log.jsonl", step));
  };
  folder.must_run(on(4, flags + " --max-steps 7"));
  CHECK(signal_after(10, "TERM", 2) == accel::exit_stopped);
  CHECK(has(folder.output, "resuming after 7 steps"));
  const std::size_t stopped_at = logged(folder, "out").size();
  CHECK(signal_after(stopped_at + 6, "KILL", 1) > 128);
  CHECK(has(folder.output, "resuming after " + std::to_string(stopped_at) + " steps"));

  const std::string log = folder.read("out/log.jsonl");
  folder.write("out/log.jsonl", log + R"({"grad_norm":1.2,"lo)");
  flags += " --max-steps " + std::to_string(split(log, "\n").size() + 3);
  folder.must_run(on(3, flags + " --sharded"));
  folder.must_run(on(1, flags + " --out whole"));
  const auto resumed = folder.json("out/metrics.json"), whole = folder.json("whole/metrics.json");
  CHECK(resumed.at("resumed_from") > stopped_at);
  CHECK(same_file(folder, "model.safetensors", "out", "whole"));
  CHECK(logged(folder, "out") == logged(folder, "whole"));

  const std::string picture = folder.read("out/loss.svg");
  folder.must_run(on(1, flags));
  CHECK(has(folder.output, "This run is finished"));
  CHECK(has(folder.output, "To train again"));
  CHECK(same_file(folder, "model.safetensors", "out", "whole"));
  CHECK(folder.read("out/loss.svg") == picture);
  const auto again = folder.json("out/metrics.json");
  for (const char* key : {"steps", "skipped_steps", "wer"}) CHECK(again.at(key) == whole.at(key));
  CHECK(again.at("final_loss") == resumed.at("final_loss"));
  CHECK(again.at("resumed_from") == whole.at("steps"));
}

TEST_CASE("another experiment's checkpoints are refused, and kept") {
  Folder folder;
  folder.write("words", number_dictionary(30));
  folder.write("others", number_dictionary(30, 1));
  const std::string flags = "--data words --max-steps 2 ";
  folder.must_run(on(1, flags));
  const std::string log = folder.read("out/log.jsonl");
  for (const auto& [change, cause] : {std::pair{"--data others", "holds a run with --data of hash"},
                                      {"--precision bf16", "with --precision fp32, and this one has --precision bf16"},
                                      {"--dropout 0.5", "--dropout 0.5"},
                                      {"--init out/model.safetensors", "with no --init"},
                                      {"--reproducible", "with no --reproducible"},
                                      {"--seed 1", "seed = 1"},
                                      {"--max-steps 1", "at step 2, and this one ends at step 1"}}) {
    CHECK(folder.run(on(2, flags + change)) == 1);
    CHECK(has(folder.output, cause));
    CHECK(folder.read("out/log.jsonl") == log);
  }
  folder.must_run(on(2, flags + "--max-steps 3"));
  CHECK(folder.json("out/metrics.json").at("resumed_from") == 2);
}

}  // namespace
}  // namespace seq2seq::test
