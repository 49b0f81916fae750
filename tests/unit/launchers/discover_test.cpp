#include <accel/detail/launch/plan.hpp>
#include <accel/detail/launchers/discover.hpp>

#include <doctest/doctest.h>
#include <string>
#include <vector>

#include "launch_inputs.hpp"

namespace launchers {

using namespace accel::detail;

namespace {

const std::string torchrun =
    " RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4 GROUP_RANK=1 MASTER_ADDR=main MASTER_PORT=29500 "
    "TORCHELASTIC_RUN_ID=none TORCHELASTIC_USE_AGENT_STORE=True ";
const std::string open_mpi =
    " OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=2 "
    "PMIX_NAMESPACE=77 ";
const std::string allocation =
    " SLURM_JOB_ID=9 SLURM_NTASKS=3 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_JOB_NODELIST=n[08-10] SLURM_JOB_NUM_NODES=3 ";
const std::string srun = allocation +
                         " SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=3 SLURM_PROCID=2 SLURM_NODEID=1 "
                         "SLURM_STEP_TASKS_PER_NODE=2,1 SLURM_STEP_NODELIST=n[09-10] ";
const std::string nodes = " NNODES=2 NODE_RANK=1 MASTER_ADDR=a ";

/// "launcher: rank 5 of 8, 4 here, at main", or "launcher: host 1 of 2, at main".
std::string found(const LaunchInputs& surroundings) {
  const LaunchInfo start = discover(surroundings);
  const auto& assignment = start.assignment;
  const std::string place = assignment ? cat("rank ", assignment->rank, " of ", assignment->world_size.value, ", ",
                                             assignment->local_size.value_or(Setting{}).value, " here")
                                       : cat("host ", start.host, " of ", start.hosts,
                                             start.ranks_here ? cat(", ", start.ranks_here->value, " here") : "");
  return cat(start.launcher, ": ", place, ", at ", start.main_host);
}

std::string found(const std::string& variables, Files files = {}) {
  return found(inputs_from(variables, std::move(files)));
}

std::string refused(const std::string& variables, const Files& files = {}) {
  return refusal([&] { return discover(inputs_from(variables, files)); });
}

Files config(const std::string& text) { return {{"c", text}}; }

}  // namespace

TEST_CASE("each launcher's variables give the rank its place") {
  CHECK(found("") == "none: host 0 of 1, at localhost");
  CHECK(found(torchrun) == "torchrun: rank 5 of 8, 4 here, at main");
  CHECK(found(torchrun + "ACCELERATE_MIXED_PRECISION=no") == "accelerate: rank 5 of 8, 4 here, at main");
  CHECK(found("RANK=1 WORLD_SIZE=2 MASTER_ADDR=[::1]") == "environment: rank 1 of 2, 0 here, at ::1");
  CHECK(found(open_mpi + "MASTER_ADDR=a") == "openmpi: rank 3 of 4, 2 here, at a");
  CHECK(found("PMI_RANK=1 PMI_SIZE=2 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2") ==
        "mpich: rank 1 of 2, 2 here, at localhost");
  CHECK(found("MV2_COMM_WORLD_RANK=1 MV2_COMM_WORLD_SIZE=2 MASTER_ADDR=a") == "mvapich: rank 1 of 2, 0 here, at a");
  CHECK(found("HOROVOD_RANK=2 HOROVOD_SIZE=4 HOROVOD_LOCAL_SIZE=2 HOROVOD_GLOO_RENDEZVOUS_ADDR=h "
              "HOROVOD_GLOO_RENDEZVOUS_PORT=1") == "horovodrun: rank 2 of 4, 2 here, at h");
  CHECK(found(srun) == "srun: rank 2 of 3, 1 here, at n09");
  CHECK(found("PET_NODE_RANK=1 PET_NNODES=2 PET_NPROC_PER_NODE=8 RANK=1 WORLD_SIZE=16 MASTER_ADDR=m-0") ==
        "kubeflow: host 1 of 2, 8 here, at m-0");
  CHECK(found("AWS_BATCH_JOB_NODE_INDEX=0 AWS_BATCH_JOB_NUM_NODES=3 AWS_BATCH_JOB_MAIN_NODE_INDEX=2 "
              "AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS=b") == "aws-batch: host 1 of 3, at b");
}

TEST_CASE("the innermost launcher wins, and an outer one says where rank 0 is") {
  CHECK(found(srun + torchrun) == "torchrun: rank 5 of 8, 4 here, at main");
  CHECK(found(open_mpi + torchrun) == "torchrun: rank 5 of 8, 4 here, at main");
  CHECK(found(srun + open_mpi) == "openmpi: rank 3 of 4, 2 here, at n08");
  CHECK(found(srun + "PMI_RANK=2 PMI_SIZE=3 PMI_FD=5") == "srun: rank 2 of 3, 1 here, at n09");
  CHECK(found(srun + "RANK=4 LOCAL_RANK=0 WORLD_SIZE=6") == "environment: rank 4 of 6, 0 here, at n08");
  CHECK(found(srun + "RANK=0 WORLD_SIZE=3 MASTER_ADDR=mine") == "srun: rank 2 of 3, 1 here, at mine");
}

TEST_CASE("variables that only look like a launch start ranks here") {
  CHECK(found("MASTER_ADDR=a MASTER_PORT=7777") == "none: host 0 of 1, at localhost");
  for (const std::string& one_process :
       {allocation, allocation + "SLURM_STEP_ID=4294967290 SLURM_STEP_NUM_TASKS=1", srun + "SLURM_PTY_PORT=1"}) {
    CHECK(found(one_process + " SLURM_JOB_NUM_NODES=1") == "slurm-allocation: host 0 of 1, at localhost");
    check_mentions(refused(one_process), {"SLURM_JOB_NUM_NODES is '3'", "Put srun before", "NNODES=1"});
  }
}

TEST_CASE("NNODES and NODE_RANK start a host's ranks under any scheduler") {
  CHECK(found(nodes) == "nnodes: host 1 of 2, at a");
  CHECK(discover(inputs_from(nodes)).rendezvous.address.text() == "a:29500");
  CHECK(discover(inputs_from(nodes + "MASTER_PORT=12")).rendezvous.address.text() == "a:12");
  for (const std::string& around : {allocation, std::string("PET_NNODES=2"), std::string("WORLD_SIZE=8"),
                                    std::string("SKYPILOT_NUM_NODES=4 SKYPILOT_NODE_RANK=3")}) {
    CHECK(found(nodes + "ACCEL_NPROC=4 " + around) == "nnodes: host 1 of 2, 4 here, at a");
  }
  CHECK(found(nodes + R"(SM_HOSTS=["a","b"] SM_CURRENT_HOST=b)") == "sagemaker: host 1 of 2, at a");
  CHECK(found("SKYPILOT_NUM_NODES=2 SKYPILOT_NODE_RANK=1 SKYPILOT_NODE_IPS=192.0.2.1\n192.0.2.2") ==
        "skypilot: host 1 of 2, at 192.0.2.1");

  check_mentions(refused("NNODES=2 MASTER_ADDR=a"), {"NNODES is set but NODE_RANK is not"});
  check_mentions(refused("NNODES=2 NODE_RANK=0"), {"MASTER_ADDR"});
  check_mentions(refused(nodes + "NODE_RANK=2"), {"NODE_RANK=2 is not below NNODES=2"});
  check_mentions(refused(nodes + "NNODES=1"), {"NODE_RANK=1 contradicts"});
  check_mentions(refused(R"(NNODES=1 SM_HOSTS=["a","b"] SM_CURRENT_HOST=a)"), {"NNODES=1 contradicts", "sagemaker"});
  check_mentions(refused("WORLD_SIZE=8 NODE_RANK=0 MASTER_ADDR=a"), {"Set NNODES"});
  check_mentions(refused("RANK=0 WORLD_SIZE=2 MASTER_ADDR=a ACCEL_NPROC=4"), {"set NODE_RANK and NNODES instead"});
}

TEST_CASE("a host never trains alone in a job that shows signs of others, unless a launcher or NNODES=1 says so") {
  const Files files{{"two", "a 4 all.q@a UNDEFINED\nb 4 all.q@b UNDEFINED\n"}};
  for (const char* sign :
       {"PET_NNODES=4", "PET_NNODES=1:4", "SKYPILOT_NUM_NODES=2", "PBS_NODEFILE=two", "PE_HOSTFILE=two", "NHOSTS=2",
        "LSB_MCPU_HOSTS=a,4,b,4", "AZ_BATCH_NODE_LIST=a;b", "AZUREML_NODE_COUNT=2", "LWS_GROUP_SIZE=2",
        R"(CLUSTER_SPEC={"cluster":{"workerpool0":["a:2222"],"workerpool1":["b:2222"]}})", "GROUP_RANK=1",
        "NODE_RANK=0 MASTER_ADDR=a", "JOB_COMPLETION_INDEX=0 MASTER_ADDR=a"}) {
    const std::string variables = sign;
    CAPTURE(variables);
    check_mentions(refused(variables, files), {split(variables, '=')[0], "would train alone", "NNODES"});
    CHECK(found(variables + " NNODES=1", files) == "none: host 0 of 1, at localhost");
    CHECK(found(variables + torchrun, files) == "torchrun: rank 5 of 8, 4 here, at main");
  }
  const std::string standalone = torchrun + "RANK=1 WORLD_SIZE=4 GROUP_RANK=0 ";
  check_mentions(discover(inputs_from(standalone + "NHOSTS=2")).warnings.at(0), {"NHOSTS", "without the others"});
  CHECK(discover(inputs_from(standalone)).warnings.empty());
  CHECK(discover(inputs_from(standalone + allocation)).warnings.empty());
  CHECK(found(nodes + srun) == "srun: rank 2 of 3, 1 here, at a");
  CHECK(found(nodes + "RANK=3 WORLD_SIZE=4") == "environment: rank 3 of 4, 0 here, at a");
}

TEST_CASE("a scheduler's job on one host is a plain start") {
  const Files files{{"one", "a\na\n\n# b\n"}};
  for (const char* variables :
       {"PBS_NODEFILE=one", "PBS_NODEFILE=missing", "LSB_MCPU_HOSTS=a,4", "PET_NNODES=1", "CLUSTER_SPEC={", "NHOSTS=x",
        R"(TF_CONFIG={"cluster":{"chief":["a:1"]}})", "JOB_COMPLETION_INDEX=3",
        "JOB_COMPLETION_INDEX=1 MASTER_ADDR=localhost", "NODE_RANK=0 MASTER_ADDR=localhost",
        "AZUREML_NODE_COUNT=1 NODE_RANK=0 MASTER_ADDR=a", "SKYPILOT_NUM_NODES=1 SKYPILOT_NODE_RANK=0"}) {
    CAPTURE(std::string(variables));
    CHECK(found(variables, files) == "none: host 0 of 1, at localhost");
  }
}

TEST_CASE("when Slurm's rank 0 is not on the first node, both nodes say at once what to set") {
  const std::string step = srun + "SLURM_STEP_TASKS_PER_NODE=1,2 ";
  const std::string main = step + "SLURMD_NODENAME=n10 SLURM_NODEID=0 SLURM_GTIDS=0,1 SLURM_PROCID=1 SLURM_LOCALID=1 ";
  const std::string first = step + "SLURMD_NODENAME=n09 SLURM_GTIDS=2 ";
  check_mentions(refused(main), {"Set MASTER_ADDR=n10"});
  check_mentions(refused(first), {"rank 0 on another node", "MASTER_ADDR"});
  CHECK(found(main + "MASTER_ADDR=n10") == "srun: rank 1 of 3, 2 here, at n10");
  CHECK(found(first + "MASTER_ADDR=n10") == "srun: rank 2 of 3, 1 here, at n10");
  CHECK(found(main + "MASTER_ADDR=n10-ib") == "srun: rank 1 of 3, 2 here, at n10-ib");
}

TEST_CASE("a program that a rank starts is not a rank") {
  CHECK(found(cat(torchrun, "ACCEL_CLAIMED=", discover(inputs_from(torchrun)).claim)) ==
        "none: host 0 of 1, at localhost");
  CHECK(found(cat(torchrun, "ACCEL_CLAIMED=", discover(inputs_from(srun)).claim)).starts_with("torchrun"));
}

TEST_CASE("ranks on one host need no TCP port, and jobs that share a node get different ones") {
  const auto address = [](const std::string& variables) { return discover(inputs_from(variables)).rendezvous.address; };
  const std::string local = open_mpi + "OMPI_COMM_WORLD_LOCAL_SIZE=4 MASTER_ADDR=a ";
  CHECK(address(local).is_local());
  CHECK(address(local).name == address(local + "OMPI_COMM_WORLD_RANK=0").name);
  CHECK(address(local).name != address(local + "PMIX_NAMESPACE=78").name);
  CHECK(address(srun).port != address(srun + "SLURM_STEP_ID=1").port);
  CHECK(address(srun + "MASTER_PORT=1234").port == 1234);
}

TEST_CASE("settings that are half there or contradict each other are named") {
  check_mentions(refused("RANK=0"), {"RANK is set but WORLD_SIZE is not"});
  check_mentions(refused("WORLD_SIZE=2"), {"WORLD_SIZE is set but RANK is not"});
  check_mentions(refused("LOCAL_RANK=0"), {"LOCAL_RANK=0", "RANK and WORLD_SIZE"});
  check_mentions(refused("RANK=2 WORLD_SIZE=2"), {"RANK=2", "WORLD_SIZE=2"});
  check_mentions(refused("RANK=one WORLD_SIZE=2"), {"RANK is 'one'"});
  check_mentions(refused("RANK=0 WORLD_SIZE=2 MASTER_PORT=1"), {"MASTER_ADDR", "WORLD_SIZE=2"});
  check_mentions(refused("RANK=0 WORLD_SIZE=2 MASTER_ADDR=a:1"), {"MASTER_ADDR", "without a port"});
  check_mentions(refused(torchrun + "LOCAL_RANK=4"), {"LOCAL_RANK=4", "LOCAL_WORLD_SIZE=4"});
  check_mentions(refused(torchrun + "MASTER_PORT="), {"TORCHELASTIC_USE_AGENT_STORE", "MASTER_PORT"});
  check_mentions(refused(torchrun + "ACCEL_NPROC=8"), {"ACCEL_NPROC=8", "LOCAL_WORLD_SIZE=4"});
  check_mentions(refused(open_mpi), {"-x MASTER_ADDR="});
  check_mentions(refused("PMI_ID=0 PMI_PORT=h:1"), {"-pmi-port"});
  check_mentions(refused(srun + "SLURM_STEP_TASKS_PER_NODE=2(x2)"), {"2(x2)", "SLURM_STEP_NUM_TASKS=3"});
  check_mentions(refused(srun + "SLURM_STEP_NODELIST=n[1-"), {"SLURM_STEP_NODELIST"});
  check_mentions(
      refused("SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0 SLURM_NTASKS=1 SLURM_NTASKS_PER_NODE=2"),
      {"SLURM_NTASKS=1", "SLURM_NTASKS_PER_NODE=2"});
}

TEST_CASE("--local_rank is checked against the launcher, and never makes a second copy of a job") {
  const auto with = [](const std::string& variables, std::vector<std::string> arguments) {
    LaunchInputs surroundings = inputs_from(variables);
    surroundings.arguments = std::move(arguments);
    return surroundings;
  };
  CHECK(found(with("", {"--local_rank", "0"})) == "none: host 0 of 1, at localhost");
  CHECK(found(with("", {"--local_rank=-1"})) == "none: host 0 of 1, at localhost");
  CHECK(discover(with(torchrun + "LOCAL_RANK=", {"--local-rank=3"})).assignment->local_rank == 3);
  check_mentions(refusal([&] { return discover(with(torchrun, {"--local_rank=2"})); }),
                 {"--local_rank=2", "LOCAL_RANK=1"});
  check_mentions(refusal([&] { return discover(with("", {"--local_rank", "1"})); }), {"--local_rank=1", "WORLD_SIZE"});
}

TEST_CASE("an accelerate config is obeyed when named, and only then") {
  const Files two = config(
      "num_machines: 2\nmachine_rank: 1\nnum_processes: 8\nmain_process_ip: a\nmain_process_port: 123\ngpu_ids: "
      "4,5,6,7");
  CHECK(found("", two) == "none: host 0 of 1, at localhost");
  CHECK(found("ACCEL_CONFIG=c", two) == "config: host 1 of 2, 4 here, at a");
  const LaunchInfo start = discover(inputs_from("ACCEL_CONFIG=c", two));
  CHECK(start.rendezvous.address.port == 123);
  CHECK(start.exports.text("CUDA_VISIBLE_DEVICES") == "4,5,6,7");
  CHECK(found("ACCEL_CONFIG=c", config(R"({"distributed_type": "MULTI_GPU", "fp16": true, "machine_rank": 0,
      "main_process_ip": null, "main_process_port": null, "num_machines": 1, "num_processes": 2})")) ==
        "config: host 0 of 1, 2 here, at localhost");
  CHECK(found("ACCEL_CONFIG=c", config("distributed_type: 'NO'")) == "config: host 0 of 1, 1 here, at localhost");
  CHECK(discover(inputs_from("ACCEL_CONFIG=c", config("distributed_type: MULTI_CPU"))).cpu_only);
  check_mentions(discover(inputs_from("ACCEL_CONFIG=c", config("debug: no\nnum_proceses: 2"))).warnings.at(0),
                 {"num_proceses"});

  check_mentions(refused("ACCEL_CONFIG=missing"), {"ACCEL_CONFIG", "missing"});
  check_mentions(refused("ACCEL_CONFIG=c ACCEL_NPROC=3", two), {"ACCEL_NPROC=3", "num_processes: 8"});
  check_mentions(refused("ACCEL_CONFIG=c" + srun, two), {"num_processes: 8", "SLURM_STEP_NUM_TASKS=3"});
  check_mentions(refused("ACCEL_CONFIG=c", config("num_machines: 2\nmachine_rank: 0")), {"main_process_ip"});
  check_mentions(refused("ACCEL_CONFIG=c", config("num_machines: 2")), {"machine_rank"});
  check_mentions(refused("ACCEL_CONFIG=c", config("num_machines: 2\nmachine_rank: 2")), {"machine_rank: 2"});
  check_mentions(refused("ACCEL_CONFIG=c", config("num_machines: 2\nmachine_rank: 0\nnum_processes: 3")), {"divide"});
}

TEST_CASE("accelerate launch without torchrun keeps to one process if it was asked for one") {
  CHECK(found("ACCELERATE_USE_CPU=False") == "accelerate: host 0 of 1, 1 here, at localhost");
  CHECK(found("ACCELERATE_USE_CPU=True MASTER_ADDR=127.0.0.1") == "accelerate: host 0 of 1, at localhost");
  check_mentions(refused("ACCELERATE_USE_CPU=True MASTER_ADDR=a"), {"each machine would train alone", "ACCEL_CONFIG"});
}

TEST_CASE("accelerate's precision is offered under each of its names") {
  using accel::DataType;
  CHECK(!offered_precision(inputs_from("MIXED_PRECISION=1")));
  CHECK(offered_precision(inputs_from("ACCELERATE_MIXED_PRECISION=no")) == DataType::f32);
  CHECK(offered_precision(inputs_from("USE_CPU=False MIXED_PRECISION=bf16")) == DataType::bf16);
  CHECK(offered_precision(inputs_from("USE_CPU=False USE_FP16=True")) == DataType::f16);
  CHECK(offered_precision(inputs_from("ACCEL_CONFIG=c", config(R"({"fp16": true})"))) == DataType::f16);
  CHECK(offered_precision(inputs_from("ACCEL_CONFIG=c", config("mixed_precision: no"))) == DataType::f32);
  check_mentions(refusal([] { return offered_precision(inputs_from("ACCELERATE_MIXED_PRECISION=fp8")); }),
                 {"'fp8'", "bf16"});
  check_mentions(
      refusal([] {
        return offered_precision(inputs_from("ACCELERATE_MIXED_PRECISION=bf16 ACCEL_CONFIG=c", config("fp16: on")));
      }),
      {"ACCELERATE_MIXED_PRECISION=bf16 contradicts"});
}

TEST_CASE("the first backend that has devices and reaches every host is chosen") {
  const auto none = [] { return DeviceInventory{.summary = "no GPU"}; };
  const auto two = [] { return DeviceInventory{.devices = 2}; };
  const std::vector<Candidate> all{{"nccl", none, true}, {"shm", two, false, true}, {"gloo", two, true, true}};
  CHECK(choose_backend(all, {}, false, false).backend == "shm");
  CHECK(choose_backend(all, {}, true, false).backend == "gloo");
  check_mentions(refusal([&] { return choose_backend(all, {"ACCEL_BACKEND=shm"}, true, false); }),
                 {"one host", "Gloo"});
  check_mentions(refusal([&] { return choose_backend(all, {"ACCEL_BACKEND=nccl"}, false, false); }), {"nccl: no GPU"});
  const std::vector<Candidate> few{all[1], {.name = "nccl"}};
  for (const char* variable : {"ACCEL_BACKEND=gloo", "ACCEL_BACKEND=nccl"}) {
    check_mentions(refusal([&] { return choose_backend(few, {variable}, false, false); }),
                   {"list accel::", cat("link the CMake target accel::", split(variable, '=')[1])});
  }
  const std::vector<Candidate> gpu_first{{"nccl", two, true}, all[1]};
  CHECK(choose_backend(gpu_first, {}, false, true).backend == "shm");
}

}  // namespace launchers
