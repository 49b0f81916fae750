"""Starts the probe as launchers would, and reads what its ranks print. Everything stays on loopback."""

import json
import os
import socket
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

PROBE = os.environ["PROBE_PROGRAM"]
BACKENDS = os.environ["PROBE_BACKENDS"].split(",")
DEADLINE = 120

needs_gpus = unittest.skipUnless("nccl" in BACKENDS, "the CUDA test double is not built")
needs_gloo = unittest.skipUnless("gloo" in BACKENDS, "Gloo was not found")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def dial(port):
    """Waits for the port to open."""
    deadline = time.monotonic() + DEADLINE
    while time.monotonic() < deadline:
        try:
            return socket.create_connection(("127.0.0.1", port), DEADLINE)
        except ConnectionRefusedError:
            time.sleep(0.01)
    raise TimeoutError(f"nothing listens on port {port}")


def by_hand(rank, size, port):
    return {"RANK": rank, "WORLD_SIZE": size, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}


class JobTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def start(self, variables, *arguments, command=(PROBE,), **options):
        """No GPUs unless `variables` gives some, and nothing from a launcher that may have started the tests."""
        env = {name: value for name, value in os.environ.items() if name.endswith(("PATH", "SAN_OPTIONS"))}
        env.update({"CUDA_DOUBLE_GPUS": "0", "ACCEL_TIMEOUT": "60"})
        env.update({name: str(value) for name, value in variables.items()})
        pipe = subprocess.PIPE
        process = subprocess.Popen([*command, *arguments], env=env, stdout=pipe, stderr=pipe, text=True, **options)
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def finish(self, *processes):
        """What the processes printed, on standard output and on standard error. All must succeed."""
        outputs = [process.communicate(timeout=DEADLINE) for process in processes]
        out, log = ("".join(texts) for texts in zip(*outputs, strict=False))
        self.assertEqual([process.returncode for process in processes], [0] * len(processes), log)
        return out, log

    def ranks(self, *processes):
        out, self.log = self.finish(*processes)
        return sorted((json.loads(line) for line in out.splitlines()), key=lambda line: line["rank"])

    def assert_one_job(self, processes, hosts, backend):
        """`hosts` has the number of ranks on each."""
        size = sum(hosts)
        places = [(local_rank, count) for count in hosts for local_rank in range(count)]
        expected = [
            {"rank": rank, "size": size, "local_rank": local_rank, "local_size": count, "backend": backend}
            | {"sum": size * (size + 1) // 2, "gpu": local_rank if backend == "nccl" else -1}
            for rank, (local_rank, count) in enumerate(places)
        ]
        self.assertEqual([{key: line[key] for key in expected[0]} for line in self.ranks(*processes)], expected)

    def assert_fails(self, process, *phrases):
        _, log = process.communicate(timeout=DEADLINE)
        self.assertNotEqual(process.returncode, 0, log)
        for phrase in phrases:
            self.assertIn(phrase, log)

    def sagemaker_hosts(self, count, **files):
        """The variables of each host's container. Only the first host's name is ever looked up."""
        hosts = ["localhost"] + [f"algo-{number}" for number in range(2, count + 1)]
        port, base = free_port(), Path(tempfile.mkdtemp(dir=self.folder))
        for host in hosts:
            config = base / host / "input/config"
            config.mkdir(parents=True)
            resources = {"current_host": host, "hosts": hosts, "network_interface_name": "lo"}
            for name, contents in {"resourceconfig": resources, **files}.items():
                (config / f"{name}.json").write_text(json.dumps(contents))
        return [{"SAGEMAKER_BASE_DIR": base / host, "MASTER_PORT": port, "CUDA_DOUBLE_HOST": host} for host in hosts]
