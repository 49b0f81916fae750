"""Jobs that are large or long, and hosts that lack something."""

import re
import subprocess
import sys
import unittest
from pathlib import Path
from signal import SIGKILL

from harness import BACKENDS, FOR_EVER, OTHER_RANK_FAILED, JobTest


class Scale(JobTest):
    def test_64_ranks_start_reduce_and_stop(self):
        job = self.launch(64, "reduce", 20, "all:7:count=100000")
        self.assert_ends(job, [0])
        self.assertEqual(sorted(map(int, re.findall(r"rank (\d+) is done", job.out))), list(range(64)))
        self.assert_reports(job)

    def test_the_death_of_one_of_64_ranks_is_one_report(self):
        job = self.launch(64, "train", FOR_EVER, f"37:3:signal={SIGKILL:d}")
        self.assert_ends(job, [128 + SIGKILL])
        self.assert_reports(job, "^rank 37 of 64 .* died", "^rank 37 was killed by signal 9")

    def test_memory_is_flat_over_100000_steps(self):
        job = self.launch(2, "train", 100_001, "all:1000:measure", "all:100000:measure")
        self.assert_ends(job, [0])
        for rank in range(2):
            early, late = re.findall(rf"rank {rank} has (\d+) resident and (\d+) allocated", job.out)
            print(f"rank {rank}, resident and allocated bytes: {early} at step 1000, {late} at 100000", file=sys.stderr)
            self.assertLess(int(late[0]) - int(early[0]), 1 << 20)
            self.assertLess(int(late[1]) - int(early[1]), 64 << 10)  # Less than a byte a step.


PRIVATE = ["unshare", "--map-root-user", "--mount", "--net"]

# Holds a private network, and sets its loopback interface's flags (SIOCSIFFLAGS) to each line that it reads.
SWITCH = """
import fcntl, socket, struct, sys
for flags in sys.stdin:
    fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", int(flags)))
    print(flush=True)
"""


@unittest.skipIf(subprocess.run([*PRIVATE, "true"], check=False).returncode != 0, "namespaces are not allowed")
class Namespaces(JobTest):
    def private_host(self):
        """The command that runs a program on a host with 1 MB of /dev/shm, and a switch for its network."""
        script = 'mount -t tmpfs -o size=1m tmpfs /dev/shm && exec "$@"'
        command = [*PRIVATE, "sh", "-c", script, "sh", sys.executable, "-c", SWITCH]
        holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
        self.addCleanup(holder.__exit__, None, None, None)

        def switch(up):
            holder.stdin.write(f"{up:d}\n")
            self.assertEqual(holder.stdout.readline(), "\n")

        switch(True)
        self.shm = Path(f"/proc/{holder.pid}/root/dev/shm")
        return ["nsenter", "--target", holder.pid, "--user", "--mount", "--net", "--preserve-credentials"], switch

    def test_8_ranks_reduce_256_mb_with_1_mb_of_dev_shm_and_no_network(self):
        enter, switch = self.private_host()
        switch(False)
        self.assert_ends(self.launch(8, "reduce", 1, f"all:0:count={8 << 20}", under=enter), [0])

    def test_a_killed_job_leaves_nothing_in_dev_shm(self):
        job = self.launch(4, "train", FOR_EVER, "3:3:say", under=self.private_host()[0])
        job.expect("is at 3")
        job.launcher.kill()
        self.assert_ends(job, [-SIGKILL])
        self.assertEqual(list(self.shm.iterdir()), [])

    def test_both_sides_of_a_cut_network_know_at_the_timeout(self):
        enter, switch = self.private_host()
        jobs = []
        for self.backend in BACKENDS:
            self.hosts = 2 if self.backend == "gloo" else 1
            jobs.append(
                self.start_by_hand(2, "reduce", FOR_EVER, "all:3:say", "1:4:sleep=3", under=enter, ACCEL_TIMEOUT=5)
            )
        for job in jobs:
            job.expect(r"(?s)(is at 3.*){2}")
        switch(False)
        for job in jobs:
            self.assert_ends(job, [OTHER_RANK_FAILED] * 2)
            self.assertRegex(job.log, "rank 1 .*not respond")
            self.assertRegex(job.log, "rank 0 .*not respond")
