"""Starts the subject as a job, with or without accel's launcher. Everything stays on loopback.

ACCEL_TIMEOUT is far above DEADLINE unless a test lowers it, so a job that ends in time did not end by timing out.
"""

import json
import os
import re
import socket
import subprocess
import tempfile
import unittest
from pathlib import Path

from support.processes import eventually, kill_session, session_members, start_session

SUBJECT = os.environ["SUBJECT_PROGRAM"]
BACKENDS = os.environ["SUBJECT_BACKENDS"].split(",")
DEADLINE = 90
FOR_EVER = 10**9
HOST = socket.gethostname()
OTHER_RANK_FAILED, STOPPED = 69, 75


def place_of(work):
    """Where the subject makes the collectives of `work`, as messages give it."""
    lines = Path(__file__).with_name("subject.cpp").read_text().splitlines()
    return f"subject.cpp:{next(n for n, line in enumerate(lines, 1) if line.endswith(f'this line: {work}.'))}"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Job:
    """Processes, each in a session of its own, that share one file for standard output and one for standard error."""

    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        self.files = {name: folder.with_suffix(f".{name}") for name in ("stdout", "stderr")}

    def start(self, command, variables, **options):
        variables = {"ACCEL_TIMEOUT": 3600, "CUDA_DOUBLE_GPUS": 4, "TMPDIR": self.folder} | variables
        with self.files["stdout"].open("a") as out, self.files["stderr"].open("a") as err:
            options = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err} | options
            self.processes.append(start_session(command, variables, cwd=self.folder, **options))

    @property
    def out(self):
        return self.files["stdout"].read_text()

    @property
    def log(self):
        return self.files["stderr"].read_text()

    @property
    def launcher(self):
        return self.processes[0]

    def expect(self, pattern):
        """Waits until either stream matches."""
        match = eventually(lambda: re.search(pattern, self.out + self.log), DEADLINE)
        assert match, f"no {pattern!r} in:\n{self.out[-2000:]}{self.log[-2000:]}"
        return match

    def pid(self, rank):
        return int(self.expect(rf"rank {rank} is process (\d+)\n")[1])

    def living(self):
        return {pid: state for process in self.processes for pid, state in session_members(process.pid).items()}

    def wait(self, *indices):
        """The exit statuses of these processes, or of all. A signal's is negative."""
        processes = [self.processes[index] for index in indices] or self.processes
        ended = eventually(lambda: all(process.poll() is not None for process in processes), DEADLINE)
        assert ended, f"the job hangs. Its log:\n{self.log[-2000:]}"
        return [process.returncode for process in processes]

    def destroy(self):
        for process in self.processes:
            kill_session(process.pid)
            process.__exit__(None, None, None)


class JobTest(unittest.TestCase):
    backend = "shm"

    @classmethod
    def setUpClass(cls):
        cls.hosts = 2 if cls.backend == "gloo" else 1  # On one host Gloo is Shm.

    def setUp(self):
        if self.backend not in BACKENDS:
            self.skipTest(f"the {self.backend} backend is not built")
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def new_job(self):
        job = Job(Path(tempfile.mkdtemp(dir=self.folder)))
        self.addCleanup(job.destroy)
        return job

    def launch(self, ranks, *arguments, under=(), options=None, **variables):
        """Under accel's launcher, of which there is one on each host."""
        job, port = self.new_job(), free_port()
        for host in range(min(self.hosts, ranks)):
            place = {"ACCEL_NPROC": ranks}
            if min(self.hosts, ranks) > 1:
                config = {"num_machines": self.hosts, "machine_rank": host, "num_processes": ranks}
                config |= {"main_process_ip": "127.0.0.1", "main_process_port": port}
                place = {"ACCEL_CONFIG": job.folder.with_suffix(f".{host}.json")}
                place["ACCEL_CONFIG"].write_text(json.dumps(config))
            job.start(
                [*under, SUBJECT, *arguments], {"ACCEL_BACKEND": self.backend} | place | variables, **options or {}
            )
        return job

    def start_by_hand(self, ranks, *arguments, under=(), options=None, **variables):
        """With no launcher: process i is rank i."""
        job = self.new_job()
        common = {"ACCEL_BACKEND": self.backend, "WORLD_SIZE": ranks}
        common |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
        for rank in range(ranks):
            host, local_rank = divmod(rank, ranks // self.hosts)
            place = {"RANK": rank, "LOCAL_RANK": local_rank, "NODE_RANK": host}
            job.start([*under, SUBJECT, *arguments], common | place | variables, **options or {})
        return job

    def assert_ends(self, job, statuses):
        """With these statuses, and leaving nothing."""
        self.assertEqual(job.wait(), statuses, job.log[-2000:])
        self.assert_leaves_nothing(job)

    def assert_leaves_nothing(self, job):
        self.assertTrue(eventually(lambda: not job.living(), DEADLINE), "processes are left")
        self.assertEqual(list(job.folder.iterdir()), [])

    def assert_launchers_end(self, job, status, culprit):
        """The launcher of the culprit, one of 4 ranks, has its status. One on another host has 1."""
        self.assert_ends(job, [status if host == culprit * self.hosts // 4 else 1 for host in range(self.hosts)])

    def assert_reports(self, job, *patterns):
        """After the line on what was chosen, the log has these messages, at most once for each host, and no other."""
        messages = [
            text
            for text in job.log.split("accel: ")[1:]
            if not re.search(", backend |has waited|the others waiting", text)
        ]
        for pattern in patterns:
            matching = [text for text in messages if re.search(pattern, text, re.DOTALL)]
            self.assertIn(len(matching), range(1, self.hosts + 1), f"{pattern!r} in:\n{job.log}")
            messages = [text for text in messages if text not in matching]
        self.assertEqual(messages, [], job.log)
