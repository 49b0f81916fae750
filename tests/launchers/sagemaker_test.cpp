#include <accel/job/discover.hpp>
#include <accel/job/sagemaker.hpp>

#include <doctest/doctest.h>
#include <string>
#include <vector>

#include "surroundings.hpp"

namespace launchers {

using namespace accel::detail;

namespace {

const std::string config_folder = "/opt/ml/input/config/";

Files resources(const std::string& current, const std::string& rest = R"("hosts": ["algo-1", "algo-10", "algo-2"])") {
  return {{config_folder + "resourceconfig.json",
           cat(R"({"network_interface_name": "eth1", "current_host": ")", current, "\", ", rest, '}')}};
}

const std::string groups = R"("hosts": ["algo-1", "algo-2", "algo-3"], "instance_groups": [
    {"instance_group_name": "data", "instance_type": "ml.c5.9xlarge", "hosts": ["algo-1"]},
    {"instance_group_name": "train", "instance_type": "ml.p4d.24xlarge", "hosts": ["algo-3", "algo-2"]}])";

accel::SageMaker job_with(const std::string& file, const std::string& text) {
  Files files = resources("algo-1");
  files[config_folder + file] = text;
  return accel::SageMaker::detect(around("", files)).value();
}

}  // namespace

TEST_CASE("a SageMaker host's number is its place in the list, not its name") {
  const Start start = discover(around("TRAINING_JOB_NAME=mine", resources("algo-2")));
  CHECK(start.host == 2);
  CHECK(start.hosts == 3);
  CHECK(start.job == "mine");
  CHECK(start.meeting.address.text() == "algo-1:7777");
  CHECK(start.exports.text("NCCL_SOCKET_IFNAME") == "=eth1");
  CHECK(discover(around(R"(SM_HOSTS=["a","b"] SM_CURRENT_HOST=b)")).host == 1);
  // The mpi option gives every host the main host's variables.
  CHECK(discover(around(R"(SM_HOSTS=["algo-1"] SM_CURRENT_HOST=algo-1)", resources("algo-10"))).host == 1);
}

TEST_CASE("instance groups without GPUs sit out unless they are chosen") {
  const Start trainer = discover(around("MASTER_ADDR=algo-1", resources("algo-2", groups)));
  CHECK(cat(trainer.host, " of ", trainer.hosts, " at ", trainer.main_host) == "1 of 2 at algo-3");
  check_mentions(discover(around("", resources("algo-1", groups))).sits_out, {"algo-1", "ACCEL_INSTANCE_GROUPS"});
  CHECK(discover(around("ACCEL_INSTANCE_GROUPS=data,train", resources("algo-1", groups))).hosts == 3);
  CHECK(discover(around(R"(SM_DISTRIBUTION_INSTANCE_GROUPS=["data"])", resources("algo-1", groups))).hosts == 1);
  check_mentions(refusal([] { return discover(around("ACCEL_INSTANCE_GROUPS=gpu", resources("algo-1", groups))); }),
                 {"'gpu'", "'data', 'train'"});
}

TEST_CASE("a broken SageMaker job is refused rather than run as copies") {
  const auto error = [](const std::string& variables, const Files& files) {
    return refusal([&] { return discover(around(variables, files)); });
  };
  check_mentions(error("", resources("algo-7")), {"'algo-7'", "resourceconfig.json"});
  check_mentions(error("", resources("algo-1", R"("hosts": "algo-1")")), {"hosts in", "array"});
  check_mentions(error(R"(SM_HOSTS=["a"])", {}), {"SM_HOSTS", "SM_CURRENT_HOST"});
  check_mentions(error("SAGEMAKER_BASE_DIR=/x", {}), {"/x/input/config/resourceconfig.json"});
  check_mentions(error("RANK=0 WORLD_SIZE=4 LOCAL_WORLD_SIZE=4 TORCHELASTIC_RUN_ID=x", resources("algo-2")),
                 {"3 hosts", "each would train alone"});
}

TEST_CASE("hyperparameters have one type and value, however the SDK encoded them") {
  const auto job = job_with("hyperparameters.json", R"({"plain": "adam", "quoted": "\"adam\"", "python": "True",
      "json": "false", "batch-size": "32", "steps": "1e4", "lr": "\"1e-05\"", "seed": "18446744073709551615",
      "none": "None", "list": "[1, 2]", "odd": "\"a", "typed": 7, "sagemaker_program": "x", "_tuning_objective_metric": "y"})");
  CHECK(job.hyperparameters().size() == 12);
  CHECK(job.hyperparameter<std::string>("plain") == "adam");
  CHECK(job.hyperparameter<std::string>("quoted") == "adam");
  CHECK(job.hyperparameter<std::string>("list") == "[1, 2]");
  CHECK(job.hyperparameter<std::string>("odd") == "\"a");
  CHECK(job.hyperparameter<bool>("python") == true);
  CHECK(job.hyperparameter<bool>("json") == false);
  CHECK(job.hyperparameter<int>("batch_size") == 32);
  CHECK(job.hyperparameter<int>("steps") == 10000);
  CHECK(job.hyperparameter<int>("typed") == 7);
  CHECK(job.hyperparameter<std::uint64_t>("seed") == UINT64_MAX);
  CHECK(job.hyperparameter<double>("lr") == 1e-5);
  CHECK(!job.hyperparameter<int>("none"));
  CHECK(!job.hyperparameter<int>("absent"));
  check_mentions(refusal([&] { return job.hyperparameter<int>("lr"); }), {"'lr'", "'1e-05'", "whole number"});
  check_mentions(refusal([&] { return job.hyperparameter<int>("seed"); }), {"range"});
}

TEST_CASE("channels and folders are where SageMaker puts them") {
  CHECK(!accel::SageMaker::detect(around("")));
  const auto job = job_with("inputdataconfig.json", R"({"train": {"S3DistributionType": "ShardedByS3Key"},
                                                        "stream": {"TrainingInputMode": "Pipe"}})");
  CHECK(job.channel("train") == "/opt/ml/input/data/train");
  CHECK(job.is_sharded("train"));
  CHECK(cat(job.model_dir(), ' ', job.output_dir(), ' ', job.checkpoint_dir()) ==
        "/opt/ml/model /opt/ml/output/data /opt/ml/checkpoints");
  check_mentions(refusal([&] { return job.channel("test"); }), {"'test'", "'stream', 'train'"});
  check_mentions(refusal([&] { return job.channel("stream"); }), {"Pipe"});

  const auto toolkit =
      accel::SageMaker::detect(around(R"(SM_HOSTS=["a"] SM_CHANNEL_TRAIN=/t SM_MODEL_DIR=/m SM_HPS={"n":3})"));
  CHECK(toolkit->channel("train") == "/t");
  CHECK(toolkit->model_dir() == "/m");
  CHECK(toolkit->hyperparameter<int>("n") == 3);
}

}  // namespace launchers
