"""cluster_check's processes, as hosts on loopback. No test here depends on a speed."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from signal import SIGKILL, SIGSTOP, SIGTERM

from program import ON_GPUS

sys.path.append(str(Path(__file__).resolve().parents[2]))
from support.processes import eventually, kill_session, session_members, start_session

QUICK = ["--size", "64K", "--min-time", "0", "--slow-below", "0", "--instance-type", "none"]
needs_hosts = unittest.skipUnless(ON_GPUS or os.environ["HAS_GLOO"] == "1", "Gloo was not found")


class ClusterCheck(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": probe.getsockname()[1]}

    def start(self, variables, *flags, under=()):
        variables = {"CUDA_DOUBLE_GPUS": 2, "CUDA_DOUBLE_LAG_MS": 0} | variables
        if not ON_GPUS:
            variables["CUDA_VISIBLE_DEVICES"] = "-1"
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = start_session([*under, os.environ["PROGRAM"], *QUICK, *flags], variables, cwd=self.folder, **pipes)
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(kill_session, process.pid)
        return process

    def host(self, host, hosts, *flags, under=(), **more):
        names = {"SLURMD_NODENAME": f"n{host}", "CUDA_DOUBLE_HOST": host}
        return self.start(self.meeting | {"NNODES": hosts, "NODE_RANK": host} | names | more, *flags, under=under)

    def finish(self, processes, status):
        """The JSON. Every process must end with the status, and leave none behind."""
        outputs = [process.communicate(timeout=300) for process in processes]
        self.verdict, self.progress = outputs[0]
        self.assertEqual([process.returncode for process in processes], [status] * len(processes), outputs)
        self.assertTrue(eventually(lambda: not any(session_members(process.pid) for process in processes), 30))
        return json.loads(self.file("report.json"))

    def file(self, name):
        return (self.folder / "out/cluster_check" / name).read_text()

    @staticmethod
    def findings(report):
        return [(finding["kind"], *finding["hosts"]) for finding in report["findings"]]

    def test_one_host_has_each_device_and_its_collectives_measured(self):
        report = self.finish([self.start({}, "-g", "2")], 0)
        (host,) = report["hosts"]
        self.assertEqual((report["ok"], report["slow_hosts"], report["slow_links"]), (True, [], []))
        self.assertEqual((len(host["memory"]), len(host["arithmetic"])), (2, 2))
        self.assertGreater(min(*host["memory"], *host["arithmetic"], host["all_reduce"], host["reduce_scatter"]), 0)
        self.assertRegex(self.verdict, r"^OK: nothing is slow or broken on 1 host with 2 (GPUs|cores)\.\n")
        self.assertEqual(self.file("exclude.txt"), "")

    @needs_hosts
    def test_hosts_are_measured_in_pairs_and_together_and_their_differences_listed(self):
        hosts = [self.host(host, 3, "-g", "2", **({"NCCL_ALGO": "Ring"} if host == 2 else {})) for host in range(3)]
        report = self.finish(hosts, 0)
        self.assertEqual(
            [[bool(x) for x in row] for row in report["pairs"]], [[a != b for a in range(3)] for b in range(3)]
        )
        self.assertEqual(report["job"]["hosts"], 3)
        self.assertIn("NCCL_ALGO differs: Ring on n2; none on n0, n1.", self.verdict)
        self.assertIn("round 3 of 3", self.progress)
        self.assertIn("<title>n0 and n2: ", self.file("report.html"))

    @needs_hosts
    def test_a_launchers_tasks_share_their_hosts_devices(self):
        def task(rank):
            place = {
                "RANK": rank,
                "WORLD_SIZE": 4,
                "LOCAL_RANK": rank % 2,
                "LOCAL_WORLD_SIZE": 2,
                "NODE_RANK": rank // 2,
            }
            return self.start(self.meeting | place | {"CUDA_DOUBLE_HOST": rank // 2}, *([] if ON_GPUS else ["-g", "1"]))

        report = self.finish([task(rank) for rank in range(4)], 0)
        name = socket.gethostname()
        self.assertEqual(
            [(one["name"], one["devices"]) for one in report["hosts"]], [(f"{name} (host {i})", 2) for i in (0, 1)]
        )

    @needs_hosts
    def test_a_host_that_never_comes_is_named_and_the_rest_are_measured(self):
        hosts = [self.host(host, 3, "-g", "1", "-T", "8", SLURM_JOB_NODELIST="n[0-2]") for host in (0, 2)]
        report = self.finish(hosts, 1)
        self.assertEqual((self.findings(report), report["job"]["hosts"]), ([("missing", "n1")], 2))
        self.assertEqual(self.file("exclude.txt"), "n1\n")

    @needs_hosts
    def test_a_host_that_freezes_or_dies_is_named_and_the_rest_are_measured(self):
        for number, kind in [(SIGKILL, "missing")] if ON_GPUS else [(SIGSTOP, "hang")]:
            hosts = [self.host(host, 3, "-g", "1", "-T", "8", "--min-time", "0.2") for host in range(3)]
            while "round 1" not in hosts[0].stderr.readline():
                self.assertIsNone(hosts[0].poll())
            os.killpg(hosts[1].pid, number)
            report = self.finish([hosts[0], hosts[2]], 1)
            self.assertEqual((self.findings(report), report["job"]["hosts"]), ([(kind, "n1")], 2))

    def test_a_check_that_is_cut_off_does_not_look_like_one_that_passed(self):
        earlier = self.folder / "earlier.txt"
        earlier.write_text("n7\n")
        process = self.start({}, "--min-time", "600", "--exclude", earlier)
        self.assertIn("testing each device", process.stderr.readline())
        process.terminate()
        self.assertEqual(self.finish([process], -SIGTERM), {"ok": False, "unfinished": True})
        self.assertEqual(earlier.read_text(), "n7\n")

    def test_a_p4d_without_its_eight_gpus_fails(self):
        self.finish([self.start({}, "-g", "1", "--instance-type", "p4d.24xlarge")], 1)
        self.assertIn(f"the check sees {2 if ON_GPUS else 0} GPUs there, but a p4d.24xlarge has 8", self.verdict)

    def test_a_floor_fails_the_check(self):
        report = self.finish([self.start({"SLURMD_NODENAME": "n0"}, "-g", "1", "--floor", "memory=1e8")], 1)
        self.assertEqual(report["slow_hosts"], ["n0"])
        self.assertRegex(
            self.verdict, "n0 is slow: memory reached .* in the best of 10 tries, and the floor is 100000000"
        )

    def test_a_bad_flag_is_named(self):
        for flags, message in [
            (["--floor", "speed=3"], "The names are memory"),
            (["--floor", "pair"], "Write NAME=NUMBER"),
            (["--instance-type", "g5"], "There are figures for p3dn"),
            (["--json", "a", "--html", "a"], "need different files"),
            (["--exclude", "/no/such/list"], "opening '/no/such/list' failed"),
            (["--size", "8"], "at least 64K"),
            (["--json", "/no/such/folder.json"], "opening '/no/such/folder.json' failed"),
        ]:
            process = self.start({}, *flags)
            self.assertIn(message, process.communicate(timeout=60)[1])
            self.assertEqual(process.returncode, 1)

    if ON_GPUS:

        def test_gpus_that_fail_are_named_and_the_rest_are_measured(self):
            faults = {
                1: {"CUDA_DOUBLE_FAULTS": "kernel:1@1"},
                2: {"CUDA_DOUBLE_GPUS": 1},
                3: {"CUDA_DOUBLE_DRIVER": 11000},
            }
            report = self.finish([self.host(host, 5, **faults.get(host, {})) for host in range(5)], 1)
            self.assertEqual(sorted(self.findings(report)), [("error", "n1"), ("error", "n2"), ("error", "n3")])
            for words in "n1 fails: on device 1, ", "n2 fails: it has 1 GPU, and its peers 2", "Update the driver":
                self.assertIn(words, self.verdict)
            self.assertEqual(report["job"]["hosts"], 2)

        def test_a_collective_that_never_ends_is_named(self):
            hosts = [self.host(host, 3, "-T", "8", CUDA_DOUBLE_FAULTS="stall:1" * (host == 1)) for host in range(3)]
            report = self.finish(hosts, 1)
            self.assertEqual((self.findings(report), report["job"]["hosts"]), ([("hang", "n1")], 2))

        def test_gpus_that_were_left_out_are_noted(self):
            job = self.meeting | {"WORLD_SIZE": 2, "CUDA_DOUBLE_GPUS": 4}
            tasks = [job | {"RANK": task, "CUDA_VISIBLE_DEVICES": gpus} for task, gpus in enumerate(["0,1", "2,3"])]
            self.finish([self.start(task) for task in tasks], 0)
            self.assertIn("only 2 of the 4 GPUs", self.verdict)

        def test_a_wrong_sum_is_named(self):
            hosts = [self.host(host, 3, "-g", "1", CUDA_DOUBLE_FAULTS="flip:1" * (host == 1)) for host in range(3)]
            report = self.finish(hosts, 1)
            self.assertEqual((self.findings(report), report["job"]["hosts"]), ([("wrong_result", "n1")], 2))

        def test_tcp_beside_idle_efa_devices_fails(self):
            card = self.folder / "pci/0000:10:1b.0"
            card.mkdir(parents=True)
            (card / "vendor").write_text("0x1d0f\n")
            (card / "device").write_text("0xefa0\n")
            under = ["unshare", "-rm", "sh", "-c", 'mount --bind "$0" /sys/bus/pci/devices && exec "$@"', card.parent]
            if subprocess.run([*under, "true"], check=False).returncode != 0:
                self.skipTest("a mount namespace cannot be made here")
            report = self.finish([self.host(0, 2), self.host(1, 2, under=under, CUDA_DOUBLE_PCI=1)], 1)
            self.assertEqual(self.findings(report), [("tcp_fallback", "n1")])
            self.assertIn("n1 does not use EFA: it has 1 EFA device, but NCCL uses TCP sockets", self.verdict)


if __name__ == "__main__":
    unittest.main()
