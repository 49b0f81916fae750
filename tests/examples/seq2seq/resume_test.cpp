#include <accel/detail/net/failure.hpp>

#include <doctest/doctest.h>

#include "error_of.hpp"
#include "program.hpp"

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
    return folder.run("ACCEL_BACKEND=shm ACCEL_NPROC=" + std::to_string(ranks) + " '" SEQ2SEQ_PROGRAM "' " + flags +
                      " & for try in $(seq 6000); do kill -0 $! && [ $(wc -l <out/log.jsonl) -lt " +
                      std::to_string(step) + " ] || break; sleep 0.02; done; kill -" + signal + " $!; wait $!");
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
  CHECK(has(folder.output, "Training is over already"));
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
