#include <accel/job/exit_status.hpp>

#include <doctest/doctest.h>

#include "error_of.hpp"
#include "program.hpp"

namespace seq2seq::test {
namespace {

/// A bare container's /opt/ml, in a folder.
struct Container : Folder {
  Container() {
    write("ml/input/config/resourceconfig.json",
          R"({"current_host": "algo-1", "hosts": ["algo-1"], "network_interface_name": "lo"})");
    configure("{}");
    write("ml/input/data/train/words", number_dictionary(60));
  }

  void configure(const std::string& hyperparameters, const std::string& channels = R"({"train": {}})") const {
    write("ml/input/config/hyperparameters.json", hyperparameters);
    write("ml/input/config/inputdataconfig.json", channels);
  }

  static std::string command(const std::string& arguments = "train") {
    return "SAGEMAKER_BASE_DIR=$PWD/ml " + on(2, arguments);
  }

  /// The FailureReason of a job that must fail.
  std::string failure() {
    CHECK(run("rm -f ml/output/failure; " + command()) > 0);
    return read("ml/output/failure");
  }
};

TEST_CASE("on SageMaker, settings and data come from the job, and results go to its folders") {
  Container job;
  job.configure(R"({"max_steps": "2.0", "global-batch": "8", "precision": "\"bf16\"", "eval_only": "False",
                    "init": "None", "sagemaker_region": "\"us-east-1\""})");
  job.must_run(job.command());
  CHECK(has(job.output, "ml/input/data/train/words: "));
  CHECK(has(job.output, "in bf16 for 2 steps of 8 samples"));
  CHECK(job.json("ml/output/data/metrics.json").at("world_size") == 2);
  CHECK_FALSE(job.holds("out"));

  // After a spot interruption, only the checkpoints are back.
  job.must_run("rm -r ml/model ml/output; " + job.command("--max-steps 3"));
  CHECK(job.json("ml/output/data/metrics.json").at("resumed_from") == 2);
  CHECK(job.holds("ml/checkpoints"));

  // The toolkit's way, on the saved model, with a choice of files.
  job.write("ml/input/data/model/saved", job.read("ml/model/model.safetensors"));
  job.write("ml/input/data/lexicon/a", "");
  job.write("ml/input/data/lexicon/b", number_dictionary(60));
  job.configure(R"({"data": "a", "init": "saved"})", R"({"lexicon": {}, "model": {}, "code": {}})");
  job.must_run(job.command("--data b --eval_only True --max_steps '' --precision bf16 --out scores"));
  CHECK(job.read("scores/predictions.tsv") == job.read("ml/output/data/predictions.tsv"));
  CHECK_FALSE(job.holds("scores/model.safetensors"));
}

TEST_CASE("on SageMaker, hyperparameters say how to read the data, and name a test file") {
  Container job;
  job.write("ml/input/data/train/words", syllable_lexicon("bd", "\tnoun"));
  job.write("ml/input/data/train/held", syllable_lexicon("b", "\tnoun"));
  const std::string settings = R"({"max_steps": "0", "test": "held", "format": "pairs", "target_column": "2.0",
                                   "encoding": "\"latin1\"", "source_columns": )";
  job.configure(settings + R"("1,3"})");
  job.must_run(job.command());
  CHECK(has(job.output, "--format pairs --source-columns 1,3 --target-column 2 --encoding latin1"));
  CHECK(job.json("ml/output/data/metrics.json").at("test_words") == 5);

  job.write("ml/input/data/test/held", syllable_lexicon("bdg", "\tnoun"));
  job.configure(settings + R"("[3, 1]"})", R"({"words": {}, "test": {}})");
  job.must_run("rm ml/input/data/train/held; mv ml/input/data/train ml/input/data/words; " + job.command());
  CHECK(job.read("ml/output/data/predictions.tsv").starts_with("noun ba\t"));
  CHECK(job.json("ml/output/data/metrics.json").at("test_words") == 15);
}

TEST_CASE("on SageMaker, a stopped run leaves the model of its last step in the model folder") {
  Container job;
  const std::string flags = "--epochs 9999 --global-batch 8 --reproducible ", log = "ml/output/data/log.jsonl";
  CHECK(job.run("SAGEMAKER_BASE_DIR=$PWD/ml " + signalled(2, flags + "--sharded", "TERM", log, 1)) ==
        accel::exit_stopped);
  const std::string steps = std::to_string(split(job.read(log), "\n").size());
  job.must_run(job.command(flags + "--out whole --max-steps " + steps));
  CHECK(job.weights("ml/model") == job.weights("whole"));
}

TEST_CASE("on SageMaker, a bad setting becomes the job's failure reason") {
  Container job;
  job.configure(R"({"epocs": "2"})");
  CHECK(has(job.failure(), "--epocs"));
  job.configure(R"({"epochs": "2.5"})");
  CHECK(has(job.failure(), "`2.5` is not a whole number"));
  job.configure(R"({"data": "missing"})");
  CHECK(has(job.failure(), "train/missing: No such file"));
  job.configure("{}", R"({"train": {"S3DistributionType": "ShardedByS3Key"}})");
  CHECK(has(job.failure(), "Use FullyReplicated"));
  job.configure("{}", R"({"a": {}, "b": {}})");
  CHECK(has(job.failure(), "several channels"));
  job.configure("{}");
  job.write("ml/input/data/train/more", "");
  CHECK(has(job.failure(), "holds several files"));
}

TEST_CASE("accelerate's precision is the default, and the flag wins") {
  Folder folder;
  folder.write("words", number_dictionary(20));
  const std::string command = "ACCELERATE_MIXED_PRECISION=fp16 " + on(1, "--data words --max-steps 0");
  folder.must_run(command);
  CHECK(has(folder.output, "Training in fp16"));
  folder.must_run(command + " --precision fp32");
  CHECK(has(folder.output, "Training in fp32"));
}

}  // namespace
}  // namespace seq2seq::test
