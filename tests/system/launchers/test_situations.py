"""The starts in which jobs elsewhere silently use one GPU of several. GPUs are those of the CUDA test double."""

import json

from jobs import JobTest, by_hand, free_port, needs_gloo, needs_gpus


@needs_gpus
class Situations(JobTest):
    def test_a_bare_sagemaker_container_gives_all_8_gpus_a_rank(self):
        (host,) = self.sagemaker_hosts(1)
        self.assert_one_job([self.start(host | {"CUDA_DOUBLE_GPUS": 8}, "train")], [8], "nccl")
        self.assertNotIn("warning", self.log)

    def test_a_script_that_expects_local_rank_runs_on_any_instances(self):
        for gpus in ([1], [4], [4, 4]):
            with self.subTest(gpus=gpus):
                hosts = [host | {"CUDA_DOUBLE_GPUS": gpus[0]} for host in self.sagemaker_hosts(len(gpus))]
                self.assert_one_job([self.start(host, "--local_rank", "0") for host in hosts], gpus, "nccl")

    def test_the_same_script_takes_local_rank_from_a_launcher_on_two_instances(self):
        port = free_port()

        def start(rank):
            host = {"GROUP_RANK": rank // 4, "CUDA_DOUBLE_HOST": rank // 4, "CUDA_DOUBLE_GPUS": 4}
            return self.start(by_hand(rank, 8, port) | host, f"--local_rank={rank % 4}")

        self.assert_one_job([start(rank) for rank in range(8)], [4, 4], "nccl")

    def test_two_sagemaker_hosts_with_4_gpus_are_a_world_of_8(self):
        names = json.dumps(["localhost", "algo-2"])
        hosts = [
            host | {"CUDA_DOUBLE_GPUS": 4, "SM_HOSTS": names, "SM_CURRENT_HOST": host["CUDA_DOUBLE_HOST"]}
            for host in self.sagemaker_hosts(2)
        ]
        self.assert_one_job([self.start(host) for host in reversed(hosts)], [4, 4], "nccl")

        def under_mpi(rank):
            numbers = {"RANK": rank, "SIZE": 8, "LOCAL_RANK": rank % 4, "LOCAL_SIZE": 4}
            mpi = {f"OMPI_COMM_WORLD_{name}": value for name, value in numbers.items()}
            return hosts[rank // 4] | mpi | {"SM_CURRENT_HOST": "localhost"}

        self.assert_one_job([self.start(under_mpi(rank)) for rank in range(8)], [4, 4], "nccl")

    def test_a_running_process_uses_both_gpus_again_and_again(self):
        ranks = self.ranks(self.start({"PROBE": "threads", "CUDA_DOUBLE_GPUS": 2}))
        self.assertEqual([(line["gpu"], line["sum"]) for line in ranks], [(0, 3)] * 3 + [(1, 3)] * 3)

    def test_a_config_with_one_process_is_obeyed_with_a_warning(self):
        config = self.folder / "config.yaml"
        config.write_text("distributed_type: MULTI_GPU\nnum_processes: 1\n")
        for mode in ("threads", "launch"):
            ranks = self.ranks(self.start({"PROBE": mode, "CUDA_DOUBLE_GPUS": 2, "ACCEL_CONFIG": config}))
            self.assertEqual({(line["size"], line["gpu"]) for line in ranks}, {(1, 0)})
            self.assertIn(f"GPU 1 of the 2 visible is idle, because of num_processes: 1 in {config}", self.log)

    def test_a_launched_rank_never_launches_again_and_names_the_idle_gpus(self):
        mpi = {"OMPI_COMM_WORLD_RANK": 0, "OMPI_COMM_WORLD_SIZE": 1, "CUDA_DOUBLE_GPUS": 8}
        self.assert_one_job([self.start(mpi)], [1], "nccl")
        self.assertRegex(self.log, "GPUs 1-7 of the 8 visible are idle.* Ask openmpi for one rank for each GPU")
        self.ranks(self.start({"RANK": 0, "WORLD_SIZE": 1, "CUDA_DOUBLE_GPUS": 2}))
        self.assertIn("Unset RANK and WORLD_SIZE", self.log)

    def test_a_driver_too_old_for_any_build_is_told_the_version_it_needs(self):
        self.assert_fails(self.start({"CUDA_DOUBLE_GPUS": 1, "CUDA_DOUBLE_DRIVER": 11040}), "driver 525 or newer")

    def test_a_batch_script_without_srun_uses_every_gpu(self):
        batch = {"SLURM_JOB_ID": 1, "SLURM_PROCID": 0, "SLURM_NTASKS": 1, "SLURM_NTASKS_PER_NODE": 2}
        self.assert_one_job([self.start(batch | {"CUDA_DOUBLE_GPUS": 2})], [2], "nccl")

    def test_tasks_bound_to_one_gpu_each_use_that_gpu(self):
        step = {"SLURM_JOB_ID": self.folder.name, "SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 2}
        step |= {"SLURM_STEP_TASKS_PER_NODE": 2, "CUDA_DOUBLE_GPUS": 2}
        tasks = [step | {"SLURM_PROCID": i, "SLURM_LOCALID": i, "CUDA_VISIBLE_DEVICES": i} for i in range(2)]
        ranks = self.ranks(*map(self.start, tasks))
        self.assertEqual([(line["local_rank"], line["gpu"], line["sum"]) for line in ranks], [(0, 0, 3), (1, 0, 3)])

    def test_a_rank_whose_gpus_cannot_be_used_tells_the_others(self):
        port = free_port()
        machines = [{"CUDA_DOUBLE_GPUS": 2}, {"CUDA_DOUBLE_GPUS": 2, "CUDA_VISIBLE_DEVICES": 7}]
        for process in [self.start(by_hand(rank, 2, port) | machines[rank]) for rank in range(2)]:
            self.assert_fails(process, "rank 1", "names no GPU")

    def test_an_instance_whose_gpus_are_out_of_reach_is_a_warning(self):
        self.ranks(self.start({"SM_NUM_GPUS": 8, "ACCEL_NPROC": 1}))
        self.assertIn("warning: SM_NUM_GPUS is '8', but the job runs on the CPU", self.log)

    @needs_gloo
    def test_a_host_that_sees_no_gpu_does_not_drop_to_the_cpu_alone(self):
        hosts = [
            self.start(host | {"CUDA_DOUBLE_GPUS": gpus})
            for host, gpus in zip(self.sagemaker_hosts(2), (2, 0), strict=False)
        ]
        for host in hosts:
            self.assert_fails(host, "nccl", "gloo", "Check that every host sees its GPUs")
