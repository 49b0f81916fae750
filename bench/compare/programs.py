"""Runs the programs that are compared, and reads their figures. One that finds a wrong result fails."""

import json
import os
import re
import shlex
import socket
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

CONDITIONS = "ACCEL_BACKEND=shm OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 GLOO_SOCKET_IFNAME=lo"


class Failure(Exception):
    pass


def output(command: str) -> str:
    try:
        result = subprocess.run(
            ["env", *shlex.split(f"{CONDITIONS} {command}")], capture_output=True, text=True, timeout=900, check=False
        )
    except subprocess.TimeoutExpired as error:
        raise Failure(f"{command} did not end in {error.timeout:.0f} s") from error
    if result.returncode != 0:
        raise Failure(f"{command} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def labelled(command: str, *labels: str) -> Callable[[], list[float]]:
    """The numbers that follow these words."""

    def run() -> list[float]:
        text = output(command)
        found = [re.search(rf"\b{label} (-?[\d.]+)", text) for label in labels]
        if not all(found):
            raise Failure(f"{command} did not print {', '.join(labels)}:\n{text}")
        return [float(match[1]) for match in found if match]

    return run


def sweep(program: str, sizes: list[str]) -> Callable[[], list[float]]:
    """Microseconds for an all_reduce in place, on the slowest rank."""

    def run() -> list[float]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "sweep.json")
            flags = f"--sizes {','.join(sizes)} --in-place -n 3 -w 0 --min-time 0.05 -a 3"
            output(f"{program} {flags} -J {shlex.quote(str(path))}")
            return [row["in_place"]["time"] for row in json.loads(path.read_text())["results"]]

    return run


def micro(name: str) -> Callable[[], list[float]]:
    """Milliseconds and peak megabytes of one Google Benchmark, in a process of its own."""

    def run() -> list[float]:
        flags = f"--benchmark_filter=^{name}/ --benchmark_format=json --benchmark_min_time=0.2"
        (result,) = json.loads(output(f"ACCEL_NPROC=2 build/bench/micro {flags}"))["benchmarks"]
        return [result["real_time"] / 1e3, result["peak_MB"]]

    return run


def accel(ranks: int) -> str:
    return f"build/bench/all_reduce_perf -g {ranks}"


def open_mpi(ranks: int) -> str:
    """Over shared memory alone. Ranks that have a core each are bound to it, and others yield when idle."""
    crowded = ranks > len(os.sched_getaffinity(0))
    placement = "--bind-to none --mca mpi_yield_when_idle 1" if crowded else "--bind-to core:overload-allowed"
    transport = "--mca pml ob1 --mca btl self,vader"
    return f"mpirun.openmpi -np {ranks} --oversubscribe {placement} {transport} build/bench/ompi_perf"


def mpich(ranks: int) -> str:
    return f"mpirun.mpich -np {ranks} -bind-to core build/bench/mpich_perf"


def gloo(ranks: int) -> str:
    """As a batch job, which with few cores keeps its network thread from holding up the caller for milliseconds."""
    return f"chrt --batch 0 build/bench/gloo_perf -g {ranks}"


def torchrun(script: str) -> str:
    """With huge pages, as accel has."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    python = shlex.quote(os.environ["ACCEL_TORCH"] + "/bin/python")
    meeting = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    return f"THP_MEM_ALLOC_ENABLE=1 {python} -m torch.distributed.run {meeting} {script}"
