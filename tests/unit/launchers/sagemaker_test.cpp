#include <accel/detail/launchers/discover.hpp>
#include <accel/job/sagemaker.hpp>

#include <doctest/doctest.h>
#include <string>
#include <vector>

#include "launch_inputs.hpp"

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
  return accel::SageMaker::detect(inputs_from("", files)).value();
}

}  // namespace

TEST_CASE("a SageMaker host's number is its place in the list, not its name") {
  const LaunchInfo start = discover(inputs_from("TRAINING_JOB_NAME=mine", resources("algo-2")));
  CHECK(start.host == 2);
  CHECK(start.hosts == 3);
  CHECK(start.job_id == "mine");
  CHECK(start.rendezvous.address.text() == "algo-1:7777");
  CHECK(start.exports.text("NCCL_SOCKET_IFNAME") == "=eth1");
  CHECK(discover(inputs_from(R"(SM_HOSTS=["a","b"] SM_CURRENT_HOST=b)")).host == 1);
  // The mpi option gives every host the main host's variables.
  CHECK(discover(inputs_from(R"(SM_HOSTS=["algo-1"] SM_CURRENT_HOST=algo-1)", resources("algo-10"))).host == 1);
}

TEST_CASE("instance groups without GPUs sit out unless they are chosen") {
  const LaunchInfo trainer = discover(inputs_from("MASTER_ADDR=algo-1", resources("algo-2", groups)));
  CHECK(cat(trainer.host, " of ", trainer.hosts, " at ", trainer.main_host) == "1 of 2 at algo-3");
  check_mentions(discover(inputs_from("", resources("algo-1", groups))).excluded_because,
                 {"algo-1", "ACCEL_INSTANCE_GROUPS"});
  CHECK(discover(inputs_from("ACCEL_INSTANCE_GROUPS=data,train", resources("algo-1", groups))).hosts == 3);
  CHECK(discover(inputs_from(R"(SM_DISTRIBUTION_INSTANCE_GROUPS=["data"])", resources("algo-1", groups))).hosts == 1);
  check_mentions(
      refusal([] { return discover(inputs_from("ACCEL_INSTANCE_GROUPS=gpu", resources("algo-1", groups))); }),
      {"'gpu'", "'data', 'train'"});
}

TEST_CASE("a broken SageMaker job is refused rather than run as copies") {
  const auto error = [](const std::string& variables, const Files& files) {
    return refusal([&] { return discover(inputs_from(variables, files)); });
  };
  check_mentions(error("", resources("algo-7")), {"'algo-7'", "resourceconfig.json"});
  check_mentions(error("", resources("algo-1", R"("hosts": "algo-1")")), {"hosts in", "array"});
  check_mentions(error(R"(SM_HOSTS=["a"])", {}), {"SM_HOSTS", "SM_CURRENT_HOST"});
  check_mentions(error("SAGEMAKER_BASE_DIR=/x", {}), {"/x/input/config/resourceconfig.json"});
  check_mentions(error("RANK=0 WORLD_SIZE=4 LOCAL_WORLD_SIZE=4 TORCHELASTIC_RUN_ID=x", resources("algo-2")),
                 {"3 hosts", "each would train alone"});
}

TEST_CASE("hyperparameters have one type and value, however the SDK encoded them") {
  const auto job_id = job_with("hyperparameters.json", R"({"plain": "adam", "quoted": "\"adam\"", "python": "True",
      "json": "false", "batch-size": "32", "steps": "1e4", "lr": "\"1e-05\"", "seed": "18446744073709551615",
      "none": "None", "list": "[1, 2]", "odd": "\"a", "typed": 7, "sagemaker_program": "x", "_tuning_objective_metric": "y"})");
  CHECK(job_id.hyperparameters().size() == 12);
  CHECK(job_id.hyperparameter<std::string>("plain") == "adam");
  CHECK(job_id.hyperparameter<std::string>("quoted") == "adam");
  CHECK(job_id.hyperparameter<std::string>("list") == "[1, 2]");
  CHECK(job_id.hyperparameter<std::string>("odd") == "\"a");
  CHECK(job_id.hyperparameter<bool>("python") == true);
  CHECK(job_id.hyperparameter<bool>("json") == false);
  CHECK(job_id.hyperparameter<int>("batch_size") == 32);
  CHECK(job_id.hyperparameter<int>("steps") == 10000);
  CHECK(job_id.hyperparameter<int>("typed") == 7);
  CHECK(job_id.hyperparameter<std::uint64_t>("seed") == UINT64_MAX);
  CHECK(job_id.hyperparameter<double>("lr") == 1e-5);
  CHECK(!job_id.hyperparameter<int>("none"));
  CHECK(!job_id.hyperparameter<int>("absent"));
  check_mentions(refusal([&] { return job_id.hyperparameter<int>("lr"); }), {"'lr'", "'1e-05'", "whole number"});
  check_mentions(refusal([&] { return job_id.hyperparameter<int>("seed"); }), {"range"});
}

TEST_CASE("channels and folders are where SageMaker puts them") {
  CHECK(!accel::SageMaker::detect(inputs_from("")));
  const auto job_id = job_with("inputdataconfig.json", R"({"train": {"S3DistributionType": "ShardedByS3Key"},
                                                        "stream": {"TrainingInputMode": "Pipe"}})");
  CHECK(job_id.channel("train") == "/opt/ml/input/data/train");
  CHECK(job_id.is_sharded("train"));
  CHECK(cat(job_id.model_dir(), ' ', job_id.output_dir(), ' ', job_id.checkpoint_dir()) ==
        "/opt/ml/model /opt/ml/output/data /opt/ml/checkpoints");
  check_mentions(refusal([&] { return job_id.channel("test"); }), {"'test'", "'stream', 'train'"});
  check_mentions(refusal([&] { return job_id.channel("stream"); }), {"Pipe"});

  const auto toolkit =
      accel::SageMaker::detect(inputs_from(R"(SM_HOSTS=["a"] SM_CHANNEL_TRAIN=/t SM_MODEL_DIR=/m SM_HPS={"n":3})"));
  CHECK(toolkit->channel("train") == "/t");
  CHECK(toolkit->model_dir() == "/m");
  CHECK(toolkit->hyperparameter<int>("n") == 3);
}

}  // namespace launchers
