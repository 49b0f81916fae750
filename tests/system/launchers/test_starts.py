"""Starts on the CPU: dry runs, hosts that differ, ranks that never come, and the duties of a container."""

import json
import os
import signal
import subprocess
import unittest
from pathlib import Path

from jobs import DEADLINE, PROBE, JobTest, by_hand, free_port, needs_gloo


class OneHost(JobTest):
    def test_a_dry_run_prints_the_plan_and_meets_nobody(self):
        def plan(variables):
            out, _ = self.finish(self.start(variables | {"ACCEL_DRY_RUN": 1}))
            return [json.loads(out)[key] for key in ("launcher", "world_size", "local_size", "ranks", "main_host")]

        self.assertEqual(plan({"ACCEL_NPROC": 3}), ["none", 3, 3, [0, 1, 2], "localhost"])
        second = self.sagemaker_hosts(3)[1] | {"ACCEL_NPROC": 2}
        self.assertEqual(plan(second), ["sagemaker", 6, 2, [2, 3], "localhost"])
        rank = by_hand(5, 8, 1) | {"LOCAL_WORLD_SIZE": 4, "TORCHELASTIC_USE_AGENT_STORE": True}
        self.assertEqual(plan(rank), ["torchrun", 8, 4, [5], "127.0.0.1"])

    def test_each_of_a_launchers_tasks_can_start_several_ranks(self):
        port, each = free_port(), {"ACCEL_RANKS_PER_TASK": 3}
        self.assert_one_job([self.start(by_hand(task, 2, port) | each) for task in (1, 0)], [6], "shm")
        self.assert_one_job([self.start(each)], [3], "shm")
        plan = json.loads(self.finish(self.start(by_hand(1, 2, port) | each | {"ACCEL_DRY_RUN": 1}))[0])
        self.assertEqual((plan["world_size"], plan["ranks"]), (6, [3, 4, 5]))
        self.assert_fails(self.start(by_hand(1, 2, port) | each | {"PROBE": "join"}), "ACCEL_RANKS_PER_TASK is set")
        self.assert_fails(self.start(by_hand(1, 40_000, port) | each), "more than the limit")

    def test_ranks_that_never_come_are_named_by_all_that_did(self):
        port = free_port()
        for process in [self.start(by_hand(rank, 8, port) | {"ACCEL_TIMEOUT": 3}) for rank in range(4)]:
            self.assert_fails(process, "ranks 4-7 of 8", f"127.0.0.1:{port}")

    def test_ranks_share_the_usable_cores_unless_the_user_chose(self):
        core = {min(os.sched_getaffinity(0))}
        for variables, threads in (({}, "1"), ({"OMP_NUM_THREADS": 5}, "5")):
            process = self.start(variables | {"ACCEL_NPROC": 2}, preexec_fn=lambda: os.sched_setaffinity(0, core))
            self.assertEqual([line["threads"] for line in self.ranks(process)], [threads] * 2)

    def test_join_takes_the_place_that_a_launcher_gives(self):
        port = free_port()
        self.assert_one_job([self.start(by_hand(rank, 2, port) | {"PROBE": "join"}) for rank in (1, 0)], [2], "shm")

    def test_join_meets_at_an_address_or_through_the_programs_own_broadcast(self):
        fifo = self.folder / "fifo"
        os.mkfifo(fifo)
        for mode, place in (("address", f"127.0.0.1:{free_port()}"), ("address", self.folder), ("broadcast", fifo)):
            ranks = [self.start({"PROBE": mode, "PROBE_RANK": rank, "ACCEL_INTERFACE": "lo"}, place) for rank in (1, 0)]
            self.assert_one_job(ranks, [2], "shm")

    def test_a_program_that_a_rank_starts_is_a_job_of_its_own(self):
        port = free_port()
        for job in ([{"ACCEL_NPROC": 2}], [by_hand(rank, 2, port) for rank in range(2)]):
            ranks = self.ranks(*(self.start(variables | {"PROBE": "nest"}) for variables in job))
            self.assertEqual(sorted(line["size"] for line in ranks), [1, 2, 2])

    def test_an_interface_that_is_not_there_is_named(self):
        self.assert_fails(self.start({"ACCEL_INTERFACE": "absent0"}), "ACCEL_INTERFACE", "'absent0'", "lo 127.0.0.1")

    def test_sagemaker_is_told_the_first_error(self):
        for variables, reason in (
            ({"PROBE": "throw", "ACCEL_NPROC": 3}, "rank 2 .*the data is missing"),
            ({"ACCEL_NPROC": "many"}, "ACCEL_NPROC is 'many'"),
        ):
            (host,) = self.sagemaker_hosts(1)
            self.assert_fails(self.start(host | variables))
            self.assertRegex((host["SAGEMAKER_BASE_DIR"] / "output/failure").read_text(), f"^{reason}")


@needs_gloo
class ManyHosts(JobTest):
    def test_hosts_with_different_counts_form_one_job_in_any_order(self):
        hosts = [host | {"ACCEL_NPROC": count} for host, count in zip(self.sagemaker_hosts(3), (1, 3, 2), strict=False)]
        self.assert_one_job([self.start(host) for host in reversed(hosts)], [1, 3, 2], "gloo")

    def test_nnodes_and_node_rank_start_each_hosts_ranks(self):
        job = {"NNODES": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
        hosts = [job | {"NODE_RANK": node, "ACCEL_NPROC": 2 + node} for node in (1, 0)]
        self.assert_one_job([self.start(host) for host in hosts], [2, 3], "gloo")
        self.assert_fails(self.start(hosts[1] | {"PROBE": "threads"}), "NNODES=2")

    def test_a_config_file_joins_two_machines(self):
        common = {
            "num_machines": 2,
            "num_processes": 4,
            "main_process_ip": "127.0.0.1",
            "main_process_port": free_port(),
        }
        files = [self.folder / f"{machine}.json" for machine in range(2)]
        for machine, file in enumerate(files):
            file.write_text(json.dumps(common | {"machine_rank": machine}))
        self.assert_one_job([self.start({"ACCEL_CONFIG": file}) for file in files], [2, 2], "gloo")

    def test_a_host_that_never_comes_is_named(self):
        for host in [self.start(host | {"ACCEL_TIMEOUT": 3}) for host in self.sagemaker_hosts(3)[:2]]:
            self.assert_fails(host, "host 2 of 3 did not join")

    def test_every_host_learns_of_one_that_died_or_froze(self):
        for fate, story in ((signal.SIGKILL, "died"), (signal.SIGSTOP, "responding|responded")):
            hosts = self.sagemaker_hosts(3)
            processes = [self.start(host | {"ACCEL_NPROC": 1, "PROBE": "linger", "ACCEL_TIMEOUT": 4}) for host in hosts]
            for process in processes:
                process.stdout.readline()
            processes[2].send_signal(fate)
            for host, process in zip(hosts, processes[:2], strict=False):
                self.assert_fails(process, "rank 2")
                self.assertRegex((host["SAGEMAKER_BASE_DIR"] / "output/failure").read_text(), story)


CONTAINER = ["unshare", "--map-root-user", "--pid", "--mount-proc", "--kill-child"]


@unittest.skipIf(subprocess.run([*CONTAINER, "true"], check=False).returncode != 0, "PID namespaces are not allowed")
class FirstProcess(JobTest):
    def test_sigterm_ends_a_container_whose_first_process_is_the_program(self):
        for ranks in (1, 2):
            container = self.start({"ACCEL_NPROC": ranks, "PROBE": "linger"}, command=[*CONTAINER, PROBE])
            container.stdout.readline()
            first = Path(f"/proc/{container.pid}/task/{container.pid}/children").read_text()
            os.kill(int(first), signal.SIGTERM)
            self.assertEqual(container.wait(DEADLINE), 128 + signal.SIGTERM)
